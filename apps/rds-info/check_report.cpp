#include "apps/rds-info/check_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "apps/common/info.hpp"
#include "apps/common/json.hpp"

namespace librds::tools::info {
namespace {

std::string verdict_word(Verdict verdict) {
  switch (verdict) {
    case Verdict::kOk: return "ok";
    case Verdict::kSkipped: return "skipped";
    case Verdict::kWarning: return "warning";
    case Verdict::kFailed: break;
  }
  return "failed";
}

Json json_of(const Finding& finding) {
  Json json;
  json.text("check", finding.check).text("status", verdict_word(finding.verdict));
  json.text("detail", finding.detail).text("remedy", finding.remedy);
  return json;
}

Json json_of(const DevicePort& port) {
  Json json;
  json.integer("number", port.number).text("state", port.state);
  json.text("link_layer", port.link_layer).text("rate", port.rate);
  json.texts("interfaces", port.interfaces).texts("addresses", port.addresses);
  return json;
}

Json json_of(const Device& device) {
  Json limits;
  for (const auto& [name, value] : device.limits) limits.integer(name, value);
  std::vector<Json> ports;
  ports.reserve(device.ports.size());
  for (const DevicePort& port : device.ports) ports.push_back(json_of(port));
  Json json;
  json.text("name", device.name).text("driver", device.driver);
  json.text("firmware", device.firmware).text("board", device.board);
  json.object("limits", limits).array("ports", ports);
  return json;
}

template <typename Item>
std::vector<Json> json_of_each(const std::vector<Item>& items) {
  std::vector<Json> objects;
  objects.reserve(items.size());
  for (const Item& item : items) objects.push_back(json_of(item));
  return objects;
}

}  // namespace

std::string check_as_text(const Readiness& readiness) {
  std::string text;
  for (const auto& [check, verdict, detail, remedy] : readiness.findings) {
    text += fmt::format("{:<8}{:<15}{}\n", verdict_word(verdict), check,
                        printable(detail.data(), detail.size()));
    if (!remedy.empty()) text += fmt::format("{:<23}remedy: {}\n", "", remedy);
  }
  if (!readiness.is_ready()) return text + "Not ready.\n";
  return text + fmt::format("Ready for {}.\n", fmt::join(readiness.transports, " and "));
}

std::string check_as_json(const Readiness& readiness, const Machine& machine) {
  Json settings;
  for (const auto& [name, value] : machine.settings) settings.text(name, value);
  Json json;
  json.text("type", "check").boolean("ready", readiness.is_ready());
  json.texts("transports", readiness.transports).array("checks", json_of_each(readiness.findings));
  json.text("version", RDS_TOOL_VERSION).text("kernel", machine.kernel);
  json.text("architecture", machine.architecture).text("libc", machine.libc);
  json.integer("page_size", machine.page_size).object("settings", settings);
  json.array("devices", json_of_each(machine.devices));
  return json.to_string() + "\n";
}

}  // namespace librds::tools::info
