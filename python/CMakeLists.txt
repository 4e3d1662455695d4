find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(fusewright_python NOMINSIZE NB_SUPPRESS_WARNINGS native/module.cpp native/arrays.cpp
                    native/call.cpp native/plain_graph.cpp native/program.cpp native/spare_blocks.cpp
                    native/traces.cpp)
target_link_libraries(fusewright_python PRIVATE fusewright)
target_include_directories(fusewright_python PRIVATE ${PROJECT_SOURCE_DIR}/src ${DLPACK_INCLUDE_DIR})
# Otherwise nanobind checks for the GIL at each change of a reference count.
target_compile_definitions(fusewright_python PRIVATE NDEBUG)
set_target_properties(fusewright_python PROPERTIES OUTPUT_NAME _native INSTALL_RPATH $ORIGIN/lib)
# With a RUNPATH, the loader would pass over the newer libstdc++ that a conda Python's PyTorch needs.
target_link_options(fusewright_python PRIVATE LINKER:--disable-new-dtags)

if(SKBUILD)
  # A wheel holds no symbolic links, so the library has just one name there.
  set_property(TARGET fusewright PROPERTY VERSION)
  set_property(TARGET fusewright PROPERTY SOVERSION)
  set_target_properties(fusewright_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  install(TARGETS fusewright_python DESTINATION fusewright)
  install(TARGETS fusewright DESTINATION fusewright/lib)
  install(TARGETS fusewright_cli DESTINATION fusewright/bin)
else()
  # With python/ on the path, the package then works from the checkout.
  set_target_properties(fusewright_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/fusewright)
endif()
