"""What the pickle of a saved buffer may name."""

import pickletools

PUBLIC = {
    "pixring.sb3": {"ReplayBuffer", "HerReplayBuffer"},
    "pixring.torchrl": {"ReplayBuffer", "RingSampler", "RingStorage", "RingWriter"},
    "pixring.buffers": {"Spool"},
}


def assert_plain(data):
    """A pickle names a module, and then a name in it, as two texts or references to them."""
    texts, memo = [None, None], []
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "STACK_GLOBAL" and texts[-2].split(".")[0] == "pixring":
            assert texts[-1] in PUBLIC.get(texts[-2], ()), texts[-2:]
        if opcode.name == "MEMOIZE":
            memo.append(texts[-1])
        elif opcode.name != "FRAME":
            texts.append(memo[argument] if "GET" in opcode.name else argument)
    assert any(text in PUBLIC for text in texts if isinstance(text, str))
