# Another project, which knows pixring only as it is installed.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

find_package(pixring 0.1 REQUIRED)
foreach(program collector learner)
  add_executable(${program}_shared ${program}.c)
  target_link_libraries(${program}_shared PRIVATE pixring::pixring)
  add_executable(${program}_static ${program}.c)
  target_link_libraries(${program}_static PRIVATE pixring::static)
endforeach()
