# Each file here is a program that uses the public API alone.
file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(example ${examples})
  get_filename_component(name ${example} NAME_WE)
  add_executable(${name} ${example})
  target_link_libraries(${name} PRIVATE novatorch_core)
endforeach()

find_package(ZLIB QUIET)
if(ZLIB_FOUND AND NOT CMAKE_CROSSCOMPILING)
  target_compile_definitions(mnist_cnn PRIVATE WITH_ZLIB)
  target_link_libraries(mnist_cnn PRIVATE ZLIB::ZLIB)
endif()
