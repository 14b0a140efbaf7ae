# Included from tests/CMakeLists.txt after gpu/gpu.cmake. Paths are relative to that folder.
if(TARGET tutti-command AND TARGET tutti-train)
  add_executable(tutti-on-doubles)
  tutti_own_target(tutti-on-doubles)
  target_link_libraries(tutti-on-doubles PRIVATE tutti-command-parts tutti-gpu-doubles)
  add_dependencies(tutti-tests tutti-on-doubles)

  set(tests_of_gpu_tools tools/gpu_bench_test.cpp tools/doctor_test.cpp)
  target_sources(tutti-test-cases PRIVATE ${tests_of_gpu_tools})
  set_source_files_properties(${tests_of_gpu_tools} PROPERTIES UNITY_GROUP tests_of_programs)
endif()
