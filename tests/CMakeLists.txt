# Each tests/c/test_*.c is a program. It may include the library's private headers.
file(GLOB programs CONFIGURE_DEPENDS c/test_*.c)
if(CMAKE_CROSSCOMPILING OR WIN32)
  list(FILTER programs EXCLUDE REGEX "/test_cuda_[^/]*$") # they need the stand-in driver, or fork
endif()
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  list(FILTER programs EXCLUDE REGEX "/test_allocation_failures") # it wraps the C library's calls
endif()
foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE novatorch_core)
  if(name MATCHES "^test_cuda_(matmul|attention)$") # they take minutes to compile their kernels
    foreach(share RANGE 1 8)
      add_test(NAME ${name}_${share} COMMAND ${name} ${share}/8)
      set_tests_properties(${name}_${share} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  endif()
  # A GPU test runs twice: on the machine's own GPU, if it has one, and on the stand-in driver.
  if(name MATCHES "^test_(cuda_|threads|allocation)" AND NOT CMAKE_CROSSCOMPILING AND NOT WIN32)
    add_test(NAME ${name}_standin COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/standin/run
                                          $<TARGET_FILE:${name}>)
    set_tests_properties(${name}_standin PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  endif()
endforeach()
if(TEST test_threads_standin)
  set_tests_properties(test_threads_standin PROPERTIES ENVIRONMENT NOVATORCH_COMPILE_THREADS=2)
endif()
if(TARGET test_allocation_failures)
  foreach(function malloc calloc realloc free posix_memalign nt_block_new)
    target_link_options(test_allocation_failures PRIVATE LINKER:--wrap=${function})
  endforeach()
endif()

# standin/run builds the stand-in driver itself. This target only shows its files to the linters.
file(GLOB standin_sources CONFIGURE_DEPENDS standin/*.c)
add_library(standin OBJECT EXCLUDE_FROM_ALL ${standin_sources})
target_include_directories(standin PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(standin PRIVATE _GNU_SOURCE)
