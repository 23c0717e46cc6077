file(GLOB sources CONFIGURE_DEPENDS *.cc report/*.cc)
add_executable(tierline_cli ${sources})
tierline_compile_by_folder(tierline_cli)
set_target_properties(tierline_cli PROPERTIES OUTPUT_NAME tierline)
target_compile_definitions(tierline_cli PRIVATE TIERLINE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tierline_cli PRIVATE tierline_offload CLI11::CLI11 Boost::headers)
# A wheel has to run where libstdc++ is older than it was at build time.
target_link_options(tierline_cli PRIVATE -static-libstdc++ -static-libgcc)
