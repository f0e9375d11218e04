# What toolchain.cmake adds to the project, once its compiler is known.
set(CMAKE_LIBRARY_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)
set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH OFF)
set(CMAKE_INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  # It keeps the name that PyTorch's has, so both libraries use whichever copy is loaded first.
  install(PROGRAMS ${OpenMP_gomp_LIBRARY} DESTINATION lib RENAME libgomp.so.1 COMPONENT runtime)
  install(DIRECTORY ${KILN_TOOLCHAIN}/licences/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled
          COMPONENT runtime)
  # From the environment of the build, which has nanobind's source.
  execute_process(COMMAND_ERROR_IS_FATAL ANY OUTPUT_FILE ${KILN_TOOLCHAIN}/licences/nanobind
    COMMAND ${Python_EXECUTABLE} -c
      "from importlib.metadata import files; print(*(f.read_text() for f in files('nanobind') if f.name == 'LICENSE'))")
endif()
