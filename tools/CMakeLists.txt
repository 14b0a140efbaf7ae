add_subdirectory(topo)

add_executable(tutti-command main.cpp plan/plan.cpp
                             bench/bench.cpp bench/options.cpp bench/report.cpp bench/table_file.cpp bench/tune.cpp
                             bench/types.cpp
                             run/binding.cpp run/job.cpp run/outlet.cpp run/rank_process.cpp run/relay.cpp)
tutti_own_target(tutti-command)
set_target_properties(tutti-command PROPERTIES OUTPUT_NAME tutti UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tutti-command PRIVATE .)
target_compile_definitions(tutti-command PRIVATE TUTTI_VERSION="${PROJECT_VERSION}")
target_link_libraries(tutti-command PRIVATE tutti-topo CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS tutti-command)
