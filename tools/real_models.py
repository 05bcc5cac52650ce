"""Record what transformers and sentence-transformers compute, in float32, for published models."""

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

import goldens

STORY = (
    "The lighthouse at the end of the breakwater had been dark for eleven years when the council voted to sell it. "
    "Nobody expected a bid. The stairs had 214 steps, the roof leaked, and in winter the sea came over the wall twice a day. "
    "The buyer was a retired teacher of mathematics who wanted, she said, a room with no corners.\n\n"
    "She kept a log, as the keepers had: wind, pressure, ships seen. On slow days she wrote small programs in the margin.\n\n"
    "def tide(hour):\n    return 2.4 * math.sin(2 * math.pi * hour / 12.42)\n\n"
    "By the second spring the children of the town had learned that she would explain anything to anyone who climbed to the top. "
    "Why is the sky blue? Why does the moon pull the water and not the sand? What is the capital of France? "
    "She answered the last one quickly (Paris) and took all afternoon over the others. "
    "When the lamp was lit again, on 3 May, it was not for the ships, which had satellites, but so that the children could find their way home."
)
TEXTS = ["A cat sleeps on the mat.", "Où est la gare? Über die Brücke, 12 Minuten.", "hello", STORY]
QUERY = "Who bought the lighthouse?"
DOCUMENTS = [
    "A retired teacher bought the old lighthouse.",
    "Paris is the capital of France.",
    "The lighthouse was dark.",
    STORY,
]
MULTILINGUAL_TEXTS = [
    "Die Straßenbahn fährt um 7:45 Uhr  ab.\nГде находится вокзал?",
    "东京は日本の首都です。 서울은 한국의 수도입니다.",
    "مرحبا بالعالم! नमस्ते दुनिया, สวัสดี ｆｕｌｌｗｉｄｔｈ ﬁ ½ 🙂 cafe\u0301",
    STORY,
]


def record_sentence_model(name: str, repository: str, texts: list[str]) -> None:
    model = SentenceTransformer(repository, device="cpu")
    embeddings = model.encode(texts, normalize_embeddings=True)
    request = {"options": {}, "texts": texts, "expected": [[round(x, 6) for x in row] for row in embeddings.tolist()]}
    goldens.write_golden(f"real/{name}", {"requests": [request]})


def record_language_model(name: str, repository: str) -> None:
    tokens = AutoTokenizer.from_pretrained(repository)(STORY)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")
    goldens.write_golden(
        f"real/{name}", {"text": STORY, "tokens": tokens, "rows": goldens.compute_logit_rows(model, tokens, 4)}
    )


def record_sentence_models() -> None:
    record_sentence_model("mpnet", "sentence-transformers/all-mpnet-base-v2", [*TEXTS, STORY * 2])
    record_sentence_model("modern-bert", "answerdotai/ModernBERT-base", [*TEXTS, *MULTILINGUAL_TEXTS[:3]])
    record_sentence_model("xlm-roberta", "FacebookAI/xlm-roberta-base", MULTILINGUAL_TEXTS)
    record_sentence_model(
        "multilingual-minilm", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", MULTILINGUAL_TEXTS
    )
    record_sentence_model("distiluse", "sentence-transformers/distiluse-base-multilingual-cased-v2", MULTILINGUAL_TEXTS)


def main() -> None:
    record_language_model("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct")
    record_language_model("gpt2", "openai-community/gpt2")
    record_language_model("granite", "ibm-granite/granite-4.0-350m")
    record_language_model("granitemoe", "ibm-granite/granite-3.1-1b-a400m-instruct")
    record_language_model("olmo2", "allenai/OLMo-2-0425-1B-Instruct")
    record_language_model("smollm3", "HuggingFaceTB/SmolLM3-3B")

    record_sentence_models()

    embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode(TEXTS).tolist()
    cases = [{"text": text, "want": [round(x, 6) for x in row]} for text, row in zip(TEXTS, embeddings, strict=True)]
    goldens.write_golden("real/embeddings", {"cases": cases})

    reranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", device="cpu", activation_fn=torch.nn.Identity())
    scores = reranker.predict([(QUERY, text) for text in DOCUMENTS]).tolist()
    cases = [{"text": text, "want": [round(score, 6)]} for text, score in zip(DOCUMENTS, scores, strict=True)]
    goldens.write_golden("real/scores", {"query": QUERY, "cases": cases})


if __name__ == "__main__":
    main()
