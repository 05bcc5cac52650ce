"""Records SmolVLM-256M-Instruct's greedy answers, in float32, to questions about drawn images.

Usage: python tools/image_answers.py host/testdata/image_answers.json
It needs pillow and torchvision in addition to transformers.
"""

import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from transformers import AutoModelForImageTextToText, AutoProcessor

from image_goldens import encode_base64, encode_file, write_records

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_TOKENS = 24

# The parts of a user's message.
Question = list[str | Image.Image]


def draw_shapes() -> Image.Image:
    image = Image.new("RGB", (640, 300), "white")
    canvas = ImageDraw.Draw(image)
    canvas.ellipse((50, 50, 250, 250), fill="red")
    canvas.rectangle((380, 50, 580, 250), fill="blue")
    return image


def draw_text(text: str) -> Image.Image:
    image = Image.new("1", (731, 97), "white")
    ImageDraw.Draw(image).text((20, 15), text, font=ImageFont.load_default(56), fill="black")
    return image.convert("RGB")


def draw_traffic_light() -> Image.Image:
    image = Image.new("RGB", (83, 357), "black")
    for index, color in enumerate(["red", "yellow", "green"]):
        ImageDraw.Draw(image).ellipse((6, 25 + 115 * index, 76, 95 + 115 * index), fill=color)
    return image


def encode_part(part: str | Image.Image) -> dict[str, Any]:
    """Returns a part in the form of OpenAI's chat API."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + encode_base64(encode_file(part, "PNG", optimize=True))},
    }


def record_conversation(model: Any, processor: Any, questions: list[Question]) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = []
    turns = []
    for question in questions:
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else {"type": "image", "image": part}
            for part in question
        ]
        messages.append({"role": "user", "content": content})
        inputs = processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        )
        prompt_length = inputs["input_ids"].shape[1]
        output = model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        answer = processor.decode(output[0, prompt_length:], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": [{"type": "text", "text": answer.strip()}]})
        turns.append(
            {"content": [encode_part(part) for part in question], "prompt_tokens": prompt_length, "answer": answer}
        )
        print(prompt_length, repr(answer), flush=True)
    return turns


def main() -> None:
    processor = AutoProcessor.from_pretrained(REPOSITORY)
    model = AutoModelForImageTextToText.from_pretrained(REPOSITORY, dtype=torch.float32)
    conversations: dict[str, list[Question]] = {
        "shapes": [[draw_shapes(), "Describe the shapes and their colors."]],
        "text": [[draw_text("Build 4721 has failed"), "What does the text say?"], ["Which number is in it?"]],
        "tall": [["What is in this picture?", draw_traffic_light()]],
        "two images": [
            ["First:", draw_text("Hello world"), "Second:", draw_text("Goodbye moon"), "What is written in each image?"]
        ],
    }
    records = [
        {"name": name, "max_tokens": MAX_TOKENS, "turns": record_conversation(model, processor, turns)}
        for name, turns in conversations.items()
    ]
    write_records(Path(sys.argv[1]), records)


if __name__ == "__main__":
    main()
