"""Reading: options, loaders, outputs, array makers and mixes."""
