#include "keeper/preemption_listener.hpp"

namespace berth {

std::optional<Terminate> PreemptionListener::order_for(Token token, Time now) {
  if (session_.advance(now)) orders_.clear();
  if (orders_.try_emplace(token).second) session_.tell(StandIn{token});
  while (const auto message = session_.receive()) {
    if (const auto* order = std::get_if<Terminate>(&*message)) orders_[order->token] = *order;
  }
  return orders_[token];
}

}  // namespace berth
