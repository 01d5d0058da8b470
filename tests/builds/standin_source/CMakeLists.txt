cmake_minimum_required(VERSION 3.20)
project(standin CXX)
add_executable(release release.cpp)
