// Lets one program hold several scenarios: `program MODE [NUMBER]`.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>

#include "check.h"

inline int run_mode(int argc, char **argv, const std::map<std::string, std::function<void(long)>> &modes) {
    EXPECT(argc > 1 && modes.count(argv[1]));
    setvbuf(stdout, nullptr, _IOLBF, 0);
    modes.at(argv[1])(argc > 2 ? atol(argv[2]) : 0);
    return 0;
}

inline void pause_us(long microseconds) { std::this_thread::sleep_for(std::chrono::microseconds(microseconds)); }
