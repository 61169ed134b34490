// Work for a C++ compiler.
#include <regex>

bool is_number(const std::string &text) { return std::regex_match(text, std::regex("[0-9]+")); }
