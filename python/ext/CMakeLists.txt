file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(WIN32)
  # The stable ABI is python3.dll there, which CMake knows from 3.26 on. A cross build is given
  # Python_INCLUDE_DIR and Python_SABI_LIBRARY.
  cmake_minimum_required(VERSION 3.26)
  find_package(Python 3.11 REQUIRED COMPONENTS Development.SABIModule)
  Python_add_library(_C MODULE USE_SABI 3.11 ${sources})
  if(MINGW)
    # Python's header tells only Microsoft's compilers that pointers have 64 bits. The compiler's
    # runtime is linked in, so that it cannot clash with another package's copy.
    target_compile_definitions(_C PRIVATE MS_WIN64)
    target_link_options(_C PRIVATE -static)
    # Its licences ask for their notices to go along.
    install(FILES /usr/share/doc/mingw-w64-common/copyright DESTINATION novatorch COMPONENT python
            RENAME MinGW-w64-copyright.txt OPTIONAL)
  endif()
else()
  list(FILTER sources EXCLUDE REGEX "_windows\\.c$")
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  Python_add_library(_C MODULE ${sources})
  target_compile_definitions(_C PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(_C PROPERTIES SUFFIX ".abi3${CMAKE_SHARED_MODULE_SUFFIX}")
endif()
target_include_directories(_C PRIVATE .)
target_link_libraries(_C PRIVATE novatorch_core)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Calls into the core skip the procedure linkage table, and only PyInit__C is exported.
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
endif()

install(TARGETS _C LIBRARY DESTINATION novatorch COMPONENT python)
