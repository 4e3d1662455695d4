# The package that find_package(fusewright) finds.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fusewright)

install(TARGETS fusewright fusewright_onnx EXPORT fusewright)
install(TARGETS fusewright_cli)
install(DIRECTORY include/fusewright TYPE INCLUDE)
install(EXPORT fusewright NAMESPACE fusewright:: FILE fusewrightConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(fusewrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fusewrightConfigVersion.cmake DESTINATION ${package_dir})
