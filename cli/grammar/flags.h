// What the commands' grammars are made of.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>

#include "base/fail.h"
#include "cli/arguments.h"
#include "cli/commands.h"

namespace kiln::cli {

/// An option that sets `field` to `parse(text)`.
template <class T, class Parse>
CLI::Option* add_parsed(CLI::App& app, const std::string& flag, T& field, Parse parse,
                        const std::string& values, const std::string& help) {
  const auto set = [&field, parse = std::move(parse)](const std::string& text) {
    field = parse(text);
  };
  return app.add_option_function<std::string>(flag, set, help)->type_name(values);
}

struct Range {
  std::int64_t least = 1;
  std::int64_t most = INT32_MAX;
};

/// CLI11's own integers read "010" as 8, and take what overflows as the largest value.
inline auto number_parser(const std::string& flag, Range range = {}) {
  return [name = flag.substr(flag.find("--")), range](const std::string& text) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || *end != '\0' || value < range.least || value > range.most) {
      reject("{} is '{}'; it must be a whole number from {} to {}", name, text, range.least,
             range.most);
    }
    return value;
  };
}

template <class T>
CLI::Option* add_number(CLI::App& app, const std::string& flag, T& field, const std::string& help,
                        Range range = {}) {
  return add_parsed(app, flag, field, number_parser(flag, range), "N", help);
}

/// A flag that may be repeated, or hold several values with commas between.
template <class T, class Parse>
CLI::Option* add_list(CLI::App& app, const std::string& flag, std::vector<T>& values, Parse parse,
                      const std::string& help) {
  const auto set = [&values, parse = std::move(parse)](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) values.push_back(parse(text));
  };
  return app.add_option_function<std::vector<std::string>>(flag, set, help)
      ->type_name(std::is_integral_v<T> ? "N" : "NAME")
      ->allow_extra_args(false)
      ->delimiter(',');
}

inline CLI::Option* add_counts(CLI::App& app, const std::string& flag,
                               std::vector<std::int64_t>& values, const std::string& help) {
  return add_list(app, flag, values, number_parser(flag), help);
}

/// The files and the flags that `plan_prewarm` takes.
void add_choices(CLI::App& app, std::vector<std::string>& files, ShapeChoices& choices);
void add_shape(CLI::App& app, ShapeFlags& flags);
CLI::Option* add_values(CLI::App& app, std::vector<reference::GivenValue>& values);
CLI::Option* add_target(CLI::App& app, KernelOptions& kernel);
void add_forced_kernels(CLI::App& app, KernelOptions& kernel);

/// A command that may hold others. Parsing puts the one that was chosen into the invocation.
class Command {
 public:
  Command(CLI::App& app, Invocation& invocation) : app_(app), invocation_(invocation) {
    app.require_subcommand(0, 1);
    app.add_flag_callback(
        "--json", [&invocation] { invocation.json = true; }, "Print one JSON value");
  }

  Command group(const char* name, const char* help) const {
    return {*app_.add_subcommand(name, help), invocation_};
  }

  void add(const char* name, const char* help, Report (*action)()) const {
    group(name, help).perform(action);
  }

  template <class Flags>
  void add(const char* name, const char* help, Report (*action)(const Flags&),
           void (*add_flags)(CLI::App&, Flags&)) const {
    const auto flags = std::make_shared<Flags>();
    const Command command = group(name, help);
    add_flags(command.app_, *flags);
    command.perform([=] { return action(*flags); });
  }

 private:
  void perform(std::function<Report()> action) const {
    app_.callback([&chosen = invocation_.command, action = std::move(action)] { chosen = action; });
  }

  CLI::App& app_;
  Invocation& invocation_;
};

void add_prewarm_command(const Command& kiln);
void add_tune_command(const Command& kiln);
void add_cache_commands(const Command& kiln);

}  // namespace kiln::cli
