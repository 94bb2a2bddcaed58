find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
Python_add_library(_C MODULE ${sources})
target_compile_definitions(_C PRIVATE Py_LIMITED_API=0x030B0000)
target_include_directories(_C PRIVATE .)
target_link_libraries(_C PRIVATE novatorch_core)
set_target_properties(_C PROPERTIES SUFFIX ".abi3${CMAKE_SHARED_MODULE_SUFFIX}")
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Calls into the core skip the procedure linkage table, and only PyInit__C is exported.
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS _C LIBRARY DESTINATION novatorch COMPONENT python)
