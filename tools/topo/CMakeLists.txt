add_library(tutti-topo STATIC dot.cpp drawing.cpp json.cpp load.cpp matrix_text.cpp naming.cpp nccl_xml.cpp topo.cpp
                              xml_file.cpp)
tutti_own_target(tutti-topo)
set_target_properties(tutti-topo PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(tutti-topo PUBLIC ..)
target_link_libraries(tutti-topo PRIVATE pugixml::pugixml nlohmann_json::nlohmann_json)
