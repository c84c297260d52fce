"""Writes a Llama of 500 KB with random weights, which says lower-case letters: tiny_model.py FILE"""

import string
import sys

import gguf
import numpy

WIDTH, HIDDEN, HEADS, LAYERS = 64, 128, 2, 2
random = numpy.random.default_rng(0)
pieces = [("<unk>", gguf.TokenType.UNKNOWN), ("<s>", gguf.TokenType.CONTROL), ("</s>", gguf.TokenType.CONTROL)]
pieces += [(f"<0x{byte:02X}>", gguf.TokenType.BYTE) for byte in range(256)]
pieces += [(letter, gguf.TokenType.NORMAL) for letter in "▁" + string.ascii_lowercase]

writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(512)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(HIDDEN)
writer.add_block_count(LAYERS)
writer.add_head_count(HEADS)
writer.add_head_count_kv(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
writer.add_rope_dimension_count(WIDTH // HEADS)
writer.add_file_type(gguf.LlamaFileType.ALL_F32)
writer.add_tokenizer_model("llama")
writer.add_token_list([piece for piece, _ in pieces])
writer.add_token_types([kind for _, kind in pieces])
writer.add_token_scores([0.0] * len(pieces))
writer.add_bos_token_id(1)
writer.add_eos_token_id(2)


def weights(*shape):
    return random.normal(0, 0.2, shape).astype(numpy.float32)


# Only letters get a score, so the most likely token is always text, and never the end.
output = weights(len(pieces), WIDTH)
output[:-26] = 0
writer.add_tensor("output.weight", output)
writer.add_tensor("token_embd.weight", weights(len(pieces), WIDTH))
writer.add_tensor("output_norm.weight", numpy.ones(WIDTH, numpy.float32))
for layer in range(LAYERS):
    for name in ("attn_norm", "ffn_norm"):
        writer.add_tensor(f"blk.{layer}.{name}.weight", numpy.ones(WIDTH, numpy.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output"):
        writer.add_tensor(f"blk.{layer}.{name}.weight", weights(WIDTH, WIDTH))
    for name, shape in (("ffn_gate", (HIDDEN, WIDTH)), ("ffn_up", (HIDDEN, WIDTH)), ("ffn_down", (WIDTH, HIDDEN))):
        writer.add_tensor(f"blk.{layer}.{name}.weight", weights(*shape))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
