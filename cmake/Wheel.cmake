# What pip installs. The package has the extension modules, bin/ the command line, and lib/ the
# project's libraries with those that they open.

set(FUSEWRIGHT_WHEEL_LIBRARIES "" CACHE STRING "More shared libraries to put into the wheel")
set(FUSEWRIGHT_WHEEL_NOTICES "" CACHE PATH "A folder with the licences of what the wheel bundles")

# A wheel holds no symbolic links, so each library has just one name there.
set_property(TARGET fusewright fusewright_onnx PROPERTY VERSION)
set_property(TARGET fusewright fusewright_onnx PROPERTY SOVERSION)
set_target_properties(fusewright PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(fusewright_python fusewright_python_onnx PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(fusewright_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)

install(TARGETS fusewright_python fusewright_python_onnx DESTINATION fusewright)
install(TARGETS fusewright fusewright_onnx DESTINATION fusewright/lib)
install(TARGETS fusewright_cli DESTINATION fusewright/bin)

foreach(library IN LISTS SLEEF_LIBRARY ONEDNN_LIBRARY FUSEWRIGHT_WHEEL_LIBRARIES)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} file)
  install(PROGRAMS ${file} RENAME ${name} DESTINATION fusewright/lib)
endforeach()

if(FUSEWRIGHT_WHEEL_NOTICES)
  install(DIRECTORY ${FUSEWRIGHT_WHEEL_NOTICES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
endif()
