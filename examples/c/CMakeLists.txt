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
