"""The zero-shot form, against a server on loopback that answers as each test tells it to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from made_up_ensemble import CLASSES, make_outputs

import evidencekit
from evidencekit import InputError
from evidencekit.llm.server import Server

SOUND = {"attack": "none", "final_class": "sag", "trusted_member": "net"}


def completion(reply, tokens=9999):
    content = reply if isinstance(reply, str) else json.dumps({"reasoning": "They agree."} | reply)
    return 200, {"choices": [{"message": {"content": content}}], "usage": {"prompt_tokens": tokens}}


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def send(self, status, body):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.send(200, {"data": [{"id": name} for name in mock.models]})

        def do_POST(self):
            mock.requests.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send(*mock.answer(mock.requests[-1][1]))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url, mock.requests, mock.models = f"http://127.0.0.1:{mock.server_port}", [], ["only"]
        threading.Thread(target=mock.serve_forever, args=(0.01,)).start()
        yield mock
        mock.shutdown()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A run that is not tuned, and a file of one signal."""
    folder = tmp_path_factory.mktemp("untuned")
    frame = make_outputs(300).rename(lambda name: name.replace("svm", "svm<|im_end|>"))
    frame.write_csv(folder / "outputs.csv")
    frame.head(1).write_csv(folder / "one.csv")
    evidencekit.build_ensemble(folder / "outputs.csv", folder / "run")
    return folder / "run", folder / "one.csv"


def test_five_runs_vote_on_a_prompt_with_every_fingerprint(server, built):
    attacked = SOUND | {"attack": "PGD", "final_class": "swell"}
    replies = [SOUND, attacked, "not JSON", attacked | {"trusted_member": "forest"}, attacked | {"attack": "FGSM"}]
    server.answer = lambda request: completion(replies[request["seed"]])
    [verdict] = evidencekit.predict(*built, zero_shot=server.url + "/v1/")
    assert (verdict.perturbation, verdict.label, verdict.action, verdict.consistency) == ("PGD", "swell", "review", 0.4)
    assert verdict.decisions["attack"].probabilities == {"none": 0.2, "PGD": 0.4, "FGSM": 0.2}
    assert verdict.trusted not in verdict.misled and "its runs disagree" in verdict.review[-1]
    path, request = server.requests[0]
    system, query = (message["content"] for message in request["messages"])
    assert (path, request["model"], request["temperature"], len(server.requests)) == (
        "/v1/chat/completions",
        "only",
        0,
        5,
    )
    assert len(json.loads(system.partition("Fingerprints: ")[2])) == 6 and "<|" not in system + query
    assert json.loads(query).keys() == {"members", "agreement", "mean_confidence", "first_choice"}
    assert request["response_format"]["json_schema"]["schema"]["properties"]["final_class"]["enum"] == list(CLASSES)


def test_it_is_scored_beside_the_same_baselines(server, built, cli):
    def follow_net(request):
        return completion(
            SOUND | {"final_class": json.loads(request["messages"][1]["content"])["members"]["net"]["label"]}
        )

    server.answer = follow_net
    status, out, _ = cli("evaluate", built[0], "--zero-shot", server.url, "--model", "mine", "--json")
    scored = json.loads(out)
    assert (status, scored["consistency"], scored["detection_rate"]) == (0, 1, 0)
    assert (
        scored["accuracy"] == scored["baselines"]["majority"]["accuracy"] < scored["baselines"]["boosting"]["accuracy"]
    )
    assert {request["model"] for _, request in server.requests} == {"mine"}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (completion(SOUND | {"final_class": "made up"}), "None of 5 replies"),
        (completion(SOUND, tokens=64), "read only 64 tokens"),
        ((400, {"error": "exceeds the context"}), "400 .*exceeds the context"),
        ((307, {}), "refused the request .307"),
        ((200, ["something else"]), "does not answer as an OpenAI"),
    ],
)
def test_a_server_that_fails_gets_a_clear_error(answer, words, server, built):
    server.answer = lambda _: answer
    with pytest.raises(InputError, match=words):
        evidencekit.predict(*built, zero_shot=server.url)
    assert {path for path, _ in server.requests} == {"/v1/chat/completions"}


def test_a_slow_server_an_ambiguous_one_and_a_dead_one(server):
    server.answer, server.models = lambda _: time.sleep(0.3) or completion(SOUND), ["a", "b"]
    with pytest.raises(InputError, match="name one with --model"):
        Server(server.url).chat("", "", {})
    with pytest.raises(InputError, match=r"no answer in 0\.05 s"):
        Server(server.url, "a", timeout=0.05).chat("", "", {})
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="cannot be reached"):
        Server(server.url, "a").chat("", "", {})


def test_one_signal_with_no_valid_reply_does_not_lose_the_others(server, built, tmp_path, monkeypatch):
    monkeypatch.setenv("EVIDENCEKIT_API_KEY", "saved on Windows\r")
    (tmp_path / "two.csv").write_text(built[1].read_text() + built[1].read_text().partition("\n")[2])
    server.answer = lambda _: completion(SOUND if len(server.requests) <= 5 else "not JSON")
    first, second = evidencekit.predict(built[0], tmp_path / "two.csv", zero_shot=server.url)
    assert (first.consistency, second.consistency, second.confidence, second.action) == (1, 0, 0, "verify")
