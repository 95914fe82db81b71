include(storage.cmake)
