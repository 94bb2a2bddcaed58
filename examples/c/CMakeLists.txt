# Each file here is a program that uses the public API alone. The folder also builds by itself,
# against an installed novatorch.
cmake_minimum_required(VERSION 3.24)
project(novatorch_examples LANGUAGES C)
if(PROJECT_IS_TOP_LEVEL)
  find_package(novatorch REQUIRED)
  set(NOVATORCH_TARGET novatorch::novatorch CACHE STRING "Or novatorch::static")
else()
  set(NOVATORCH_TARGET novatorch::static)
endif()

file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(example ${examples})
  get_filename_component(name ${example} NAME_WE)
  add_executable(${name} ${example})
  target_link_libraries(${name} PRIVATE ${NOVATORCH_TARGET} $<$<BOOL:${UNIX}>:m>)
endforeach()

find_package(ZLIB QUIET)
if(ZLIB_FOUND AND NOT CMAKE_CROSSCOMPILING)
  target_compile_definitions(mnist_cnn PRIVATE WITH_ZLIB)
  target_link_libraries(mnist_cnn PRIVATE ZLIB::ZLIB)
endif()

# run_onnx is for machines that have only a driver, so it brings GCC's OpenMP runtime along.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux"
   AND NOVATORCH_TARGET STREQUAL "novatorch::static" AND NOT NOVATORCH_SANITIZE)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libgomp.a
                  OUTPUT_VARIABLE openmp_archive OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(IS_ABSOLUTE "${openmp_archive}")
    target_link_options(run_onnx PRIVATE
                        LINKER:--whole-archive,${openmp_archive},--no-whole-archive,--as-needed)
  endif()
endif()
