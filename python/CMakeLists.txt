# scikit-build-core names the stable ABI's component where the wheel can use it.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.12 CONFIG REQUIRED HINTS ${nanobind_dir})

nanobind_add_module(kiln-python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  src/array.cpp src/call.cpp src/module.cpp src/operations.cpp src/options.cpp src/prewarm.cpp
  src/bound_variant.cpp)
target_link_libraries(kiln-python PRIVATE kiln kiln-internal)

set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)
set_target_properties(kiln-python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

# Copies and not links, so that the build tree can move to another machine.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py *.pyi py.typed)
foreach(source IN LISTS sources)
  add_custom_command(OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${source} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${source} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${source})
  list(APPEND copies ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
add_custom_target(kiln-python-sources DEPENDS ${copies})
add_dependencies(kiln-python kiln-python-sources)

# For a wheel, in which the package's directory is the installation prefix.
set_target_properties(kiln-python PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
install(TARGETS kiln-python DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
