target_sources(pixring_objects PRIVATE
  checksum.c counter.c descriptors.c dtype.c error.c files.c machine.c names.c
  quantity.c random.c
  schema.c space.c util.c wait.c workers.c
  simd/avx2.c simd/avx512.c simd/convert.c
  simd/lossy_avx2.c simd/lossy_avx512.c simd/lossy_portable.c
  simd/packing_avx2.c simd/packing_avx512.c simd/packing_portable.c simd/portable.c
  codec/auto.c codec/bitpack.c codec/checks.c codec/codec.c codec/delta.c
  codec/lossy.c codec/lossy_decode.c codec/lossy_encode.c codec/lossy_read.c
  codec/packed.c codec/packed_decode.c codec/packed_encode.c codec/piece.c codec/raw.c
  codec/storage.c codec/tiling.c codec/zstd.c)
