# Each file here is a program that uses the public API alone.
file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(example ${examples})
  get_filename_component(name ${example} NAME_WE)
  add_executable(${name} ${example})
  target_link_libraries(${name} PRIVATE novatorch_core)
endforeach()
