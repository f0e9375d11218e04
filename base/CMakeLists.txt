file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kiln-base STATIC ${sources})
target_include_directories(kiln-base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(kiln-base PUBLIC kiln-internal Threads::Threads ${CMAKE_DL_LIBS})
# Or a program that needs one part would take all.
set_target_properties(kiln-base PROPERTIES UNITY_BUILD OFF)
