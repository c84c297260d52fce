#include "cap/account.hpp"

namespace berth::cap {

bool Ledgers::open() {
  const Path own = own_folder();
  for (const char* folder = own.data();
       count_ < kMaxNesting && folder[0] != 0 && ledgers_[count_].open(folder);)
    folder = ledgers_[count_++].outer_folder();
  return count_ > 0;
}

bool Ledgers::take_slots() {
  return std::ranges::all_of(std::span(ledgers_.data(), count_), &Ledger::take_slot);
}

void Account::open(const Ledgers& ledgers, const Uuid& device) {
  ledgers_ = ledgers.all();
  is_leased_ = true;
  for (size_t level = 0; level < ledgers_.size(); ++level) {
    books_[level] = ledgers_[level].find_book(device);
    is_leased_ = is_leased_ && books_[level] != nullptr;
  }
  // With only the first ledger left, a refusal can still be recorded. Nothing else is done with it.
  if (!is_leased_) ledgers_ = ledgers_.first(1);
}

bool Account::has_limit() const {
  return is_leased_ && std::ranges::any_of(std::span(books_.data(), ledgers_.size()),
                                           [](const Book* book) { return book->limit != kNoLimit; });
}

MemoryView Account::view_of(MemoryView real) const {
  if (!is_leased_) return {real.total, 0};
  MemoryView view = real;
  for (size_t level = 0; level < ledgers_.size(); ++level) {
    Book& book = *books_[level];
    const Bytes most = std::max(book.limit.load(), book.ceiling);
    view.total = std::min(view.total, shown_total(most));
    view.free = std::min({view.free, view.total, less(most, ledgers_[level].held_by_all(book))});
  }
  return view;
}

bool Account::claim(Bytes bytes, bool is_last_try) {
  if (!is_leased_ && is_last_try) ledgers_[0].note_stray();
  if (!is_leased_) return false;
  for (size_t level = 0; level < ledgers_.size(); ++level) {
    const Ledger& ledger = ledgers_[level];
    if (is_last_try ? ledger.grow_and_claim(*books_[level], bytes) : ledger.try_claim(*books_[level], bytes))
      continue;
    for (size_t inner = 0; inner < level; ++inner) ledgers_[inner].cancel_claim(*books_[inner], bytes);
    if (!is_last_try) return false;
    ledger.note_refusal(*books_[level], bytes);
    // To an inner job, the refusal of an outer cap is like the driver's: its own lease had room.
    if (level > 0) ledgers_[0].note_driver_refusal();
    return false;
  }
  return true;
}

void Account::cancel_claim(Bytes bytes) {
  for (size_t level = 0; level < ledgers_.size(); ++level)
    ledgers_[level].cancel_claim(*books_[level], bytes);
}

void Account::confirm(Bytes bytes, bool raises_peak) {
  held_ += bytes;
  for (size_t level = 0; level < ledgers_.size(); ++level)
    ledgers_[level].confirm(*books_[level], bytes, raises_peak);
}

void Account::credit(Bytes bytes) {
  held_ -= bytes;
  for (size_t level = 0; level < ledgers_.size(); ++level) ledgers_[level].credit(*books_[level], bytes);
}

void Account::correct(Bytes& charged, Bytes bytes) {
  if (!is_leased_) return;
  if (bytes < charged) credit(charged - bytes);
  if (bytes > charged) {
    for (size_t level = 0; level < ledgers_.size(); ++level)
      ledgers_[level].claim_regardless(*books_[level], bytes - charged);
    confirm(bytes - charged);
  }
  charged = bytes;
}

void Account::note_driver_refusal() { ledgers_[0].note_driver_refusal(); }

Bytes Account::next_context_bytes() const {
  if (!is_leased_) return context_estimate(kNoLimit);
  const Bytes learned = books_[0]->context_bytes;
  return learned != 0 ? learned : context_estimate(books_[0]->limit);
}

void Account::learn_context_bytes(Bytes bytes) { books_[0]->context_bytes = bytes; }

}  // namespace berth::cap
