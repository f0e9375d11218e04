#include "cli/grammar/flags.h"

#include "base/shape_fields.h"
#include "cli/run_flags.h"

namespace kiln::cli {
namespace {

template <class T>
constexpr const char* values_name = std::is_integral_v<T>        ? "N"
                                    : std::is_same_v<T, Variant> ? "JSON"
                                                                 : "NAME";

template <class T>
auto parser_of(const ShapeField& field) {
  if constexpr (std::is_integral_v<T>) {
    return number_parser(field.flag());
  } else {
    return parse_field<T>;
  }
}

template <class T>
CLI::Option* add_field(CLI::App& app, const ShapeField& field, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return app.add_flag(field.flag(), value, field.help);
  } else {
    return add_parsed(app, field.flag(), value, parser_of<T>(field), values_name<T>, field.help);
  }
}

template <class T>
CLI::Option* add_field(CLI::App& app, const ShapeField& field, std::vector<T>& values) {
  if constexpr (std::is_same_v<T, bool>) {
    const auto set = [&values](std::int64_t on) { values = {on > 0}; };
    return app.add_flag_function(field.flag(), set, field.help);
  } else {
    return add_list(app, field.flag(), values, parser_of<T>(field), field.help)
        ->type_name(values_name<T>)
        ->delimiter(std::is_same_v<T, Variant> ? '\0' : ',');
  }
}

}  // namespace

void add_choices(CLI::App& app, std::vector<std::string>& files, ShapeChoices& choices) {
  app.add_option("FILE", files,
                 "A config.json, a model's folder, a manifest or a record; - is standard input");
  const auto add = [&](const ShapeField& field, auto& values) {
    add_field(app, field, values)
        ->group("Choices (each replaces what a FILE says, and A,B gives both)");
  };
  for_each_request_field(add, choices);
  add(tp_field, choices.tp);
}

void add_shape(CLI::App& app, ShapeFlags& flags) {
  struct {
    Shape& shape;
    DType& dtype;
  } typed{flags.given, flags.dtype};
  const auto add = [&](const ShapeField& field, auto& value) {
    add_field(app, field, value)->group("Shape");
  };
  for_each_typed_field(add, typed);
}

CLI::Option* add_values(CLI::App& app, std::vector<reference::GivenValue>& values) {
  return add_list(app, "--value", values, parse_value,
                  "For a variant's parameter: a number, an array in JSON, or LOW..HIGH (random)")
      ->type_name("NAME=VALUE")
      ->delimiter('\0');
}

CLI::Option* add_target(CLI::App& app, KernelOptions& kernel) {
  return add_field(app, target_field, kernel.target);
}

void add_forced_kernels(CLI::App& app, KernelOptions& kernel) {
  add_field(app, prefill_field, kernel.prefill);
  add_field(app, decode_field, kernel.decode);
}

}  // namespace kiln::cli
