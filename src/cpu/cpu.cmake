# The CPU back end. Each file in vector/ is compiled once for every variant: see variant.h.
file(GLOB cpu_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
file(GLOB vector_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/vector/*.c)
foreach(source ${vector_sources})
  file(STRINGS ${source} first_line LIMIT_COUNT 1)
  if(first_line MATCHES "also for int64")
    list(APPEND integer_sources ${source})
  endif()
endforeach()
target_sources(novatorch_core PRIVATE ${cpu_sources})

find_package(OpenMP QUIET COMPONENTS C)
if(OpenMP_C_FOUND)
  separate_arguments(openmp_flags NATIVE_COMMAND "${OpenMP_C_FLAGS}")
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/parallel.c PROPERTIES
    COMPILE_OPTIONS "${openmp_flags}" INCLUDE_DIRECTORIES "${OpenMP_C_INCLUDE_DIRS}")
  # By name where the linker finds it anyway, so that an installed copy outlives this compiler.
  foreach(name ${OpenMP_C_LIB_NAMES})
    get_filename_component(folder ${OpenMP_${name}_LIBRARY} DIRECTORY)
    if(folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
      target_link_libraries(novatorch_core PUBLIC ${name})
    else()
      target_link_libraries(novatorch_core PUBLIC ${OpenMP_${name}_LIBRARY})
    endif()
  endforeach()
else()
  message(STATUS "This compiler has no OpenMP, so CPU ops will use one thread")
endif()

# Without the first two flags, loops that clamp or take a square root stay scalar.
set(vector_flags -fno-trapping-math -fno-math-errno -fopenmp-simd -ffp-contract=fast
  $<$<C_COMPILER_ID:GNU>:--param=vect-epilogues-nomask=0>
  $<$<C_COMPILER_ID:Clang,AppleClang>:-Wno-pass-failed>)
if(NOVATORCH_SANITIZE)
  list(APPEND vector_flags -O1) # instrumented loops do not vectorise, and are slow to optimise
else()
  list(APPEND vector_flags $<$<NOT:$<CONFIG:Debug>>:-O3>)
endif()
if(MINGW AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # On Windows GCC does not align the stack for the AVX registers that it spills.
  list(APPEND vector_flags -Wa,-muse-unaligned-vector-move)
endif()

# Turns GCC's flags into this compiler's. MSVC needs none: it builds plain loops, and contracts none.
function(translate_flags name)
  if(CMAKE_C_COMPILER_ID STREQUAL "MSVC")
    set(${name} "")
  elseif(MSVC)
    list(FILTER ${name} EXCLUDE REGEX "COMPILER_ID:GNU")
    list(TRANSFORM ${name} REPLACE "(^|>:)-" "\\1-clang:-")
  endif()
  set(${name} ${${name}} PARENT_SCOPE)
endfunction()

# A formula rounds after each operation, so that a * b - a * b is zero on every processor.
set(formula_flags -ffp-contract=off)
translate_flags(formula_flags)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/vector/formulas.c PROPERTIES
  COMPILE_OPTIONS "${formula_flags}")

function(add_cpu_variant name sources)
  add_library(novatorch_${name} OBJECT ${${sources}})
  target_include_directories(novatorch_${name} PRIVATE include src)
  string(TOUPPER NT_BUILDING_${name} definitions)
  string(REPLACE "-" ";NT_BUILDING_" definitions ${definitions})
  target_compile_definitions(novatorch_${name} PRIVATE ${definitions})
  set(flags ${vector_flags} ${ARGN})
  translate_flags(flags)
  target_compile_options(novatorch_${name} PRIVATE ${flags})
  target_sources(novatorch_core PRIVATE $<TARGET_OBJECTS:novatorch_${name}>)
  set_property(GLOBAL APPEND PROPERTY novatorch_variants $<TARGET_OBJECTS:novatorch_${name}>)
endfunction()

add_cpu_variant(baseline vector_sources)
add_cpu_variant(float64 vector_sources)
add_cpu_variant(int64 integer_sources -fwrapv)
# Wider vectors would show ThreadSanitizer nothing new, and MSVC has no vector types.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND NOT NOVATORCH_SANITIZE MATCHES thread
   AND NOT CMAKE_C_COMPILER_ID STREQUAL "MSVC")
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq
    -mprefer-vector-width=512)
  foreach(isa avx2 avx512)
    add_cpu_variant(${isa} vector_sources ${${isa}_flags})
    add_cpu_variant(float64-${isa} integer_sources ${${isa}_flags})
    add_cpu_variant(int64-${isa} integer_sources -fwrapv ${${isa}_flags})
  endforeach()
  # The baseline build of a file has the function that chooses among its variants.
  target_compile_definitions(novatorch_baseline PRIVATE NT_X86_VARIANTS)
  target_compile_definitions(novatorch_core PRIVATE NT_X86_VARIANTS)
endif()
