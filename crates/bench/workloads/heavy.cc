// Keeps a C++ compiler busy in both its front end and its optimiser.
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
#include <unordered_map>

int main(int argc, char **argv) {
  std::map<std::string, std::vector<int>> found;
  std::unordered_map<std::wstring, int> wide;
  for (int i = 1; i < argc; i++) {
    found[std::regex_replace(argv[i], std::regex("[a-z]+"), "_")].push_back(i);
    wide[std::regex_replace(std::to_wstring(i), std::wregex(L"[0-9]"), L"_")]++;
  }
  for (auto &entry : found) {
    std::stable_sort(entry.second.begin(), entry.second.end());
    std::cout << entry.first << entry.second.size() + wide.size() << '\n';
  }
}
