"""The real llama-server, Ollama, openai client and websockets under `berth serve`, beside a real training."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import until
from served import Serve, crowd, free_port, server, with_card

BIN = Path(os.environ["BERTH_SERVERS"]) / "bin"
OLLAMA = Path(os.environ["BERTH_OLLAMA"]) / "bin/ollama"
TORCH = str(Path(os.environ["BERTH_FRAMEWORKS"]) / "bin/python")
TRAINING = str(Path(__file__).parents[2] / "examples/resumable_training.py")

# For each model that it reads, it prints the pieces of a streamed chat and the same chat in one piece, or the error.
CLIENT = """
import json, sys, openai
client = openai.OpenAI(base_url=f"http://127.0.0.1:{sys.argv[1]}/v1", api_key="none", max_retries=0)
print(json.dumps([model.id for model in client.models.list()]), flush=True)
for line in sys.stdin:
    chat = dict(model=line.strip(), messages=[{"role": "user", "content": "hello"}], max_tokens=20, temperature=0)
    try:
        chunks = client.chat.completions.create(stream=True, **chat)
        pieces = [piece for chunk in chunks if chunk.choices and (piece := chunk.choices[0].delta.content)]
        print(json.dumps([pieces, client.chat.completions.create(**chat).choices[0].message.content]), flush=True)
    except openai.APIStatusError as error:
        print(json.dumps([error.code, str(error)]), flush=True)
"""
SHOUTING_SERVER = """
import sys, websockets.sync.server
def shout(connection):
    for message in connection:
        connection.send(message.upper())
websockets.sync.server.serve(shout, "127.0.0.1", int(sys.argv[1]), max_size=None).serve_forever()
"""
SHOUTING_CLIENT = """
import sys, websockets.sync.client
with websockets.sync.client.connect(f"ws://127.0.0.1:{sys.argv[1]}/", max_size=None, open_timeout=60) as connection:
    for message in ("hello", bytes(range(256)) * 20_000):
        connection.send(message)
        assert connection.recv() == message.upper()
    assert connection.ping().wait(30)
"""
SAME_WEIGHTS = """
import torch
first, second = (torch.load(name) for name in ("alone.pt", "beside.pt"))
assert first["step"] == second["step"]
assert all(torch.equal(first["model"][name], second["model"][name]) for name in first["model"])
"""


class Client:
    def __init__(self, serve):
        self.process = serve.berth.keep(subprocess.Popen([BIN / "python", "-c", CLIENT, str(serve.port)], text=True,
                                                         stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.models = json.loads(self.process.stdout.readline())

    def chat(self, model):
        print(model, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


@pytest.fixture
def card(berth):
    berth.env.update(HOME=str(berth.folder), OMP_NUM_THREADS="1", OLLAMA_NO_CLOUD="1")
    return with_card(berth)


def llama(name, model):
    return server(name, "14G", keep="500ms",
                  command=f"{BIN}/llama-server --port {{port}} -m {model} --chat-template chatml --threads 1")


def test_a_card_trains_and_still_answers_chats(card):
    subprocess.run([BIN / "python", Path(__file__).with_name("tiny_model.py"), card.folder / "tiny.gguf"], check=True)
    (card.folder / "Modelfile").write_text("FROM ./tiny.gguf\nPARAMETER num_thread 1\n")
    port = free_port()
    serve = Serve(card, llama("chat", "tiny.gguf"),
                  server("ollama", "14G", keep="500ms", models=["tiny"], listen=port,
                         command=f"OLLAMA_HOST=127.0.0.1:{{port}} {OLLAMA} serve"))
    subprocess.run([OLLAMA, "create", "tiny"], env={**card.env, "OLLAMA_HOST": f"127.0.0.1:{port}"},
                   cwd=card.folder, check=True, capture_output=True)
    client = Client(serve)
    assert client.models == ["chat", "tiny"]

    training = [TORCH, "-u", TRAINING, "--steps", "6000", "--checkpoint"]
    card.ok("submit", "--vram", "14G", "--preemptible", "--preempt-signal", "USR1", "--output", "log", "--append", "--",
            *training, "beside.pt")
    log = card.folder / "log"
    for preemptions, model in enumerate(["chat", "tiny", "chat"]):
        until(lambda: log.exists() and "loss" in log.read_text().split("saved at")[preemptions], "the training", 120)
        for each in [model, "tiny", "chat"][:preemptions + 1]:
            pieces, whole = client.chat(each)
            assert isinstance(pieces, list), whole
            assert len(pieces) > 10 and "".join(pieces).strip() == whole.strip()
    card.ok("wait", "1", timeout=280)
    assert log.read_text().count("saved at") == 4
    subprocess.run([*training, "alone.pt"], env=card.env, cwd=card.folder, check=True, capture_output=True)
    subprocess.run([TORCH, "-c", SAME_WEIGHTS], cwd=card.folder, check=True)


def test_the_client_shows_why_a_server_did_not_start(card):
    client = Client(Serve(card, llama("chat", "missing.gguf")))
    code, message = client.chat("chat")
    assert code == "server_failed" and "503" in message and "model" in message and "berth logs chat" in message
    assert client.chat("other")[0] == "model_not_found"


def test_a_websocket_program_works_on_its_own_address(card):
    (card.folder / "shout.py").write_text(SHOUTING_SERVER)
    serve = Serve(card, arguments=["--listen", "0", "--vram", "14G", "--", str(BIN / "python"), "shout.py", "{port}"])
    for _ in range(2):
        subprocess.run([BIN / "python", "-c", SHOUTING_CLIENT, str(serve.port)], check=True)
        card.ok("run", "--vram", "14G", "--", "true")
    until(lambda: serve.row("shout.py")["starts"] == 2)


def test_ten_thousand_requests_from_fifty_clients(berth):
    print(f"the slowest request took {crowd(berth, clients=50, requests=10_000, kills=20):.2f} s")
