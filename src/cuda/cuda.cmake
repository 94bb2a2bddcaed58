# The CUDA back end needs no toolkit to build: its kernels are embedded as text for NVRTC.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
set(patterns *.cu *.cuh *_args.h device/*.h)
list(TRANSFORM patterns PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
file(GLOB_RECURSE cuda_texts CONFIGURE_DEPENDS ${patterns})
list(REMOVE_DUPLICATES cuda_texts)
# Headers that both back ends compile.
file(GLOB shared_texts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/dispatch/both/*.h)
list(APPEND cuda_texts ${PROJECT_SOURCE_DIR}/src/dispatch/philox.h
     ${PROJECT_SOURCE_DIR}/src/tensor/minifloat.h ${shared_texts})

add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/embedded_kernels.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${cuda_texts}"
          -DOUTPUT=${PROJECT_BINARY_DIR}/embedded_kernels.c -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${cuda_texts} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Embedding the CUDA kernels"
  VERBATIM)
target_sources(novatorch_core PRIVATE ${cuda_sources} ${PROJECT_BINARY_DIR}/embedded_kernels.c)
