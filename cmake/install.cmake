include(CMakePackageConfigHelpers)

# A wheel leaves this component out.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)

install(TARGETS kiln EXPORT kiln-targets
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development FILE_SET HEADERS)
install(TARGETS kiln-cli COMPONENT runtime)
install(TARGETS kiln-compile DESTINATION ${KILN_WORKER_DIR} COMPONENT runtime)
if(KILN_WITH_CLANG)
  install(TARGETS kiln-compile-clang DESTINATION ${KILN_WORKER_DIR} COMPONENT runtime)
endif()

# The library's dependencies are all private, so the exported targets are the whole package.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
install(EXPORT kiln-targets NAMESPACE kiln:: FILE kiln-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION ${package_dir})

# kiln.pc finds the rest from where it lies, so the tree can move.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE prefix_from_pc)
file(RELATIVE_PATH lib_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH include_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES LICENSE TYPE DOC)
