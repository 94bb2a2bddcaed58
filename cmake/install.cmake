# The shared library, and what `cmake --install` gives a C programmer.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

get_property(variants GLOBAL PROPERTY novatorch_variants)
get_target_property(core_libraries novatorch_core LINK_LIBRARIES)
list(REMOVE_DUPLICATES core_libraries)
add_library(novatorch SHARED $<TARGET_OBJECTS:novatorch_core> ${variants})
add_library(novatorch::novatorch ALIAS novatorch)
target_include_directories(novatorch PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(novatorch PRIVATE ${core_libraries})
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Our own calls skip the procedure linkage table. Threads that end call back into the library, so
  # it must not be unloaded.
  target_link_options(novatorch PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
endif()
# Before 1.0, a minor release may add fields to a public struct.
set_target_properties(novatorch PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(novatorch_core PROPERTIES OUTPUT_NAME novatorch EXPORT_NAME static)
if(MSVC) # novatorch.lib is the DLL's import library
  set_target_properties(novatorch_core PROPERTIES OUTPUT_NAME novatorch_static)
endif()

install(TARGETS novatorch novatorch_core EXPORT novatorch
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/novatorch TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/novatorch)
install(EXPORT novatorch NAMESPACE novatorch:: FILE novatorch-config.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(novatorch-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/novatorch-config-version.cmake DESTINATION ${package_folder})

# Its folders are relative to the file itself, so `--prefix` and a moved installation both work.
file(RELATIVE_PATH pc_to_includes ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM core_libraries PREPEND -l REGEX "^[^/]+$")
list(JOIN core_libraries " " pc_private_libraries)
configure_file(cmake/novatorch.pc.in novatorch.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/novatorch.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
