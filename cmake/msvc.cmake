# Options for Visual Studio's two compilers, MSVC and clang-cl.
add_compile_options(-utf-8)
add_compile_definitions(_CRT_SECURE_NO_WARNINGS)
if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  if(MSVC_VERSION LESS 1939)
    message(FATAL_ERROR "novatorch needs C11's atomics and threads: install Visual Studio 2022 17.9 or later")
  endif()
  # The last keeps the pointers that register Python's bindings, which no code refers to.
  add_compile_options(-experimental:c11atomics -Zc:preprocessor -Zc:inline-)
endif()
