target_sources(pixring_objects PRIVATE
  backend.c device.c driver.c invented.c launch.c pinned.c public.c selfcheck.c unpacking.c
)

set(PIXRING_KERNEL auto CACHE STRING "How to compile the GPU kernel: auto, nvcc, ptx or none")
set_property(CACHE PIXRING_KERNEL PROPERTY STRINGS auto nvcc ptx none)
if(NOT PIXRING_KERNEL MATCHES "^(auto|nvcc|ptx|none)$")
  message(FATAL_ERROR "PIXRING_KERNEL is \"${PIXRING_KERNEL}\". Set it to auto, nvcc, ptx or none.")
endif()

find_program(PIXRING_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
find_program(PIXRING_CLANG clang)

set(includes -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/lib/include)
set(inputs kernel.cu kernel.h frames.h tiles.h runs.h unpack.h lossy.h common.h arguments.h
           ${PROJECT_SOURCE_DIR}/lib/simd/element.h ${PROJECT_SOURCE_DIR}/lib/simd/lossy_format.h)
# No fused or approximate arithmetic: the GPU must round as the CPU does.
set(exact_nvcc ${PIXRING_NVCC} -fmad=false -prec-div=true -ftz=false)
set(nvcc_command ${exact_nvcc} -fatbin -arch=all-major)
# PTX 6.0 for sm_50 loads on every driver since CUDA 9.
set(ptx_command ${PIXRING_CLANG} -x cuda --cuda-device-only -nocudainc -nocudalib -ffreestanding
    --cuda-path=${CMAKE_CURRENT_BINARY_DIR} --cuda-gpu-arch=sm_50 -Xclang -target-feature
    -Xclang +ptx60 -O3 -ffp-contract=off -S)

# Embed the kernel as `kind` compiles it, if that compiler works here and the option allows it.
function(pixring_embed_kernel kind compiler extension remedy)
  if(NOT PIXRING_KERNEL MATCHES "^(auto|${kind})$")
    return()
  endif()
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernel.${extension})
  if(compiler AND NOT PIXRING_${kind}_WORKS)
    file(WRITE ${image}.probe.cu
         "#include <stdint.h>\nextern \"C\" __attribute__((global)) void probe() {}\n")
    execute_process(COMMAND ${${kind}_command} -o ${image}.probe ${image}.probe.cu
                    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_VARIABLE complaint)
    if(NOT failed)
      set(PIXRING_${kind}_WORKS TRUE CACHE INTERNAL "")
    endif()
  endif()
  if(NOT compiler OR failed)
    if(PIXRING_KERNEL STREQUAL kind)
      message(FATAL_ERROR "PIXRING_KERNEL=${kind} needs ${remedy}. ${complaint}")
    elseif(compiler)
      message(WARNING "${compiler} cannot compile the GPU kernel, so it is not used: ${complaint}")
    endif()
    return()
  endif()
  add_custom_command(OUTPUT ${image}
    COMMAND ${${kind}_command} ${includes} -o ${image} ${CMAKE_CURRENT_SOURCE_DIR}/kernel.cu
    DEPENDS ${inputs} VERBATIM)
  add_custom_target(pixring_kernel_${kind} DEPENDS ${image})
  add_dependencies(pixring_objects pixring_kernel_${kind})
  string(TOUPPER KERNEL_${extension} macro)
  set_property(SOURCE device.c TARGET_DIRECTORY pixring_objects APPEND PROPERTY
               COMPILE_DEFINITIONS ${macro}="${image}")
  set_property(SOURCE device.c TARGET_DIRECTORY pixring_objects APPEND PROPERTY
               OBJECT_DEPENDS ${image})
  set_property(GLOBAL APPEND PROPERTY PIXRING_KERNELS ${kind})
endfunction()

# A wheel must suit any driver, so it has nvcc's code only on request, or if clang is missing.
if(NOT (SKBUILD AND PIXRING_KERNEL STREQUAL auto AND PIXRING_CLANG))
  pixring_embed_kernel(nvcc ${PIXRING_NVCC} fatbin "nvcc 11.5 or later. Put it on PATH")
endif()
pixring_embed_kernel(ptx ${PIXRING_CLANG} ptx "clang. Run: sudo apt-get install clang")

get_property(kernels GLOBAL PROPERTY PIXRING_KERNELS)
if(nvcc IN_LIST kernels AND PIXRING_TESTS)
  # What the stand-in driver runs in place of nvcc's machine code.
  add_custom_command(OUTPUT nvcc.ptx DEPENDS ${inputs} VERBATIM
    COMMAND ${exact_nvcc} -ptx -arch=sm_75 ${includes} -o nvcc.ptx
            ${CMAKE_CURRENT_SOURCE_DIR}/kernel.cu)
  add_custom_target(pixring_kernel_nvcc_ptx DEPENDS nvcc.ptx)
  add_dependencies(pixring_kernel_nvcc pixring_kernel_nvcc_ptx)
endif()
if(kernels)
  message(STATUS "GPU kernel: ${kernels}")
else()
  message(STATUS "GPU kernel: none, so a GPU's batches will be expanded on the host")
endif()
