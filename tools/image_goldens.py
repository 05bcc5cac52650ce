"""Records what Pillow and transformers' processors make of small images, for host/internal/images.

Usage: python tools/image_goldens.py host/internal/images/testdata
It needs pillow and torchvision in addition to transformers.
"""

import base64
import io
import json
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageDraw, ImageOps
from transformers.image_transforms import convert_to_rgb

ORIENTATION_TAG = 0x0112
# Processors that run on the small sizes store their pixels. On the others they store only sizes and text.
SMALL_SIZES = [(61, 37), (9, 50), (5, 3)]
LARGE_SIZES = [
    (1920, 1080),
    (1080, 2400),
    (1, 1),
    (48, 80),
    (112, 112),
    (333, 777),
    (3000, 17),
    (20, 2500),
    (4032, 3024),
]


def draw_image(size: tuple[int, int]) -> Image.Image:
    """Returns gradients with saturated edges, on which resampling filters overshoot."""
    rows, columns = np.mgrid[: size[1], : size[0]]
    image = Image.fromarray(np.stack([columns * 4, rows * 6, 200 - rows - columns], -1).astype(np.uint8))
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((2, 1, 2 + size[0] // 3, 1 + size[1] // 2), fill="red", outline="white")
    canvas.line((0, size[1], size[0], 0), fill="blue", width=2)
    return image


def encode_file(image: Image.Image, file_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def build_files() -> dict[str, bytes]:
    rgb = draw_image((19, 13))
    rgba = rgb.copy()
    rgba.putalpha(Image.linear_gradient("L").resize(rgb.size))
    palette = rgb.quantize(16)
    animation = {"save_all": True, "append_images": [ImageOps.invert(rgb)]}
    files = {
        "rgb.png": encode_file(rgb, "PNG"),
        "alpha.png": encode_file(rgba, "PNG"),
        "grey.png": encode_file(rgb.convert("L"), "PNG"),
        "grey-alpha.png": encode_file(rgba.convert("LA"), "PNG"),
        "grey-16.png": encode_file(Image.fromarray(np.asarray(rgb.convert("L")).astype(np.uint16) * 257), "PNG"),
        "1-bit.png": encode_file(rgb.convert("1"), "PNG"),
        "palette.png": encode_file(palette, "PNG", transparency=3),
        "color-key.png": encode_file(rgb, "PNG", transparency=(255, 0, 0)),
        "444.jpg": encode_file(rgb, "JPEG", subsampling="4:4:4"),
        "422.jpg": encode_file(rgb, "JPEG", subsampling="4:2:2"),
        "420.jpg": encode_file(rgb, "JPEG", subsampling="4:2:0"),
        "progressive.jpg": encode_file(rgb, "JPEG", progressive=True),
        "grey.jpg": encode_file(rgb.convert("L"), "JPEG"),
        "cmyk.jpg": encode_file(rgb.convert("CMYK"), "JPEG"),
        "lossy.webp": encode_file(rgb, "WEBP"),
        "lossy-alpha.webp": encode_file(rgba, "WEBP"),
        "lossless-alpha.webp": encode_file(rgba, "WEBP", lossless=True),
        "animated.webp": encode_file(rgb, "WEBP", **animation),
        "animated-alpha.webp": encode_file(rgba, "WEBP", **animation),
        "transparent.gif": encode_file(palette, "GIF", transparency=3),
        "animated.gif": encode_file(rgb, "GIF", **animation),
    }
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION_TAG] = orientation
        files[f"orientation-{orientation}.png"] = encode_file(rgb, "PNG", exif=exif)
        if orientation == 6:
            files["orientation-6.jpg"] = encode_file(rgb, "JPEG", exif=exif)
            files["orientation-6.webp"] = encode_file(rgb, "WEBP", exif=exif, lossless=True)
    return files


def record_file(name: str, data: bytes) -> dict[str, Any]:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":  # Pillow's conversion clips instead of scaling
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    expected = encode_file(convert_to_rgb(image), "PNG")
    return {"name": name, "file": encode_base64(data), "expected": encode_base64(expected)}


@dataclass
class Family:
    """A processor, and the ABI's ImageInput that describes it."""

    name: str
    processor: Any
    image_input: dict[str, Any]
    # Each takes the processor's output. get_tiles returns [tile, channel, y, x].
    get_tiles: Callable[[Any], torch.Tensor]
    get_text: Callable[[Any], str]


def describe_input(
    processor: Any, patch_size: int, merge_size: int, resize: dict[str, Any], **tokens: str
) -> dict[str, Any]:
    resize["filter"] = {1: "lanczos", 2: "bilinear", 3: "bicubic"}[int(processor.resample)]
    return {
        "patch_size": patch_size,
        "merge_size": merge_size,
        "max_tile_patches": 1 << 16,
        "max_tiles": 256,
        "resize": resize,
        "mean": processor.image_mean,
        "std": processor.image_std,
        "tokens": {"marker": "<marker>", "placeholder": "@", **tokens},
    }


def bind_expansion(processor_class: Any, **attributes: Any) -> Callable[[Any], str]:
    """Returns the class's replace_image_token, without the tokenizer that an instance needs."""
    return lambda output: processor_class.replace_image_token(SimpleNamespace(image_token="@", **attributes), output, 0)


def build_qwen(patch_size: int, min_pixels: int, max_pixels: int) -> Family:
    size = {"shortest_edge": min_pixels, "longest_edge": max_pixels}
    processor = transformers.Qwen2VLImageProcessor(patch_size=patch_size, size=size)

    def get_tiles(output: Any) -> torch.Tensor:
        _, rows, columns = output["image_grid_thw"][0].tolist()
        patches = output["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, patch_size, patch_size)[
            ..., 0, :, :
        ]
        return patches.permute(4, 0, 2, 5, 1, 3, 6).reshape(1, 3, rows * patch_size, columns * patch_size)

    resize = {"rule": "area_range", "min_pixels": min_pixels, "max_pixels": max_pixels}
    get_text = bind_expansion(transformers.Qwen3VLProcessor, image_processor=processor)
    return Family("qwen", processor, describe_input(processor, patch_size, 2, resize), get_tiles, get_text)


def build_gemma3(patch_size: int, edge: int) -> Family:
    processor = transformers.Gemma3ImageProcessor(size={"height": edge, "width": edge})
    image_input = describe_input(
        processor, patch_size, 4, {"rule": "square", "edge": edge}, prefix="\n\n<b>", suffix="<e>\n\n"
    )
    text = "\n\n<b>" + "@" * (edge // patch_size // 4) ** 2 + "<e>\n\n"
    return Family("gemma3", processor, image_input, lambda output: output["pixel_values"], lambda _: text)


def build_gemma4(patch_size: int, token_count: int) -> Family:
    processor = transformers.Gemma4ImageProcessor(patch_size=patch_size, max_soft_tokens=token_count)

    def get_tiles(output: Any) -> torch.Tensor:
        columns, rows = (output["image_position_ids"][0].amax(0) + 1).tolist()
        patches = output["pixel_values"][0, : rows * columns].reshape(rows, columns, patch_size, patch_size, 3)
        return patches.permute(4, 0, 2, 1, 3).reshape(1, 3, rows * patch_size, columns * patch_size)

    resize = {"rule": "max_area", "max_pixels": token_count * (3 * patch_size) ** 2}
    image_input = describe_input(processor, patch_size, 3, resize, prefix="<b>", suffix="<e>")
    return Family(
        "gemma4",
        processor,
        image_input,
        get_tiles,
        bind_expansion(transformers.Gemma4Processor, boi_token="<b>", eoi_token="<e>"),
    )


def build_mistral3(patch_size: int, edge: int) -> Family:
    # PixtralProcessor passes the size of a merged block as the patch size.
    processor = transformers.PixtralImageProcessor(patch_size=2 * patch_size, size={"longest_edge": edge})
    image_input = describe_input(
        processor, patch_size, 2, {"rule": "longest_edge", "edge": edge}, row_separator="<r>", suffix="<e>"
    )
    get_text = bind_expansion(
        transformers.PixtralProcessor,
        patch_size=patch_size,
        spatial_merge_size=2,
        image_break_token="<r>",
        image_end_token="<e>",
    )
    return Family("mistral3", processor, image_input, lambda output: output["pixel_values"], get_text)


def build_idefics3(patch_size: int, edge: int, tile_edge: int) -> Family:
    processor = transformers.Idefics3ImageProcessor(
        size={"longest_edge": edge}, max_image_size={"longest_edge": tile_edge}, return_row_col_info=True
    )
    image_input = describe_input(
        processor,
        patch_size,
        4,
        {"rule": "tiles", "edge": edge, "tile_edge": tile_edge},
        tile_prefix="<f><row_{row}_col_{column}>",
        tile_row_suffix="\n",
        overview_prefix="\n<f><g>",
        suffix="<f>",
    )
    token_count = (tile_edge // patch_size // 4) ** 2
    get_text = bind_expansion(
        transformers.Idefics3Processor, image_seq_len=token_count, fake_image_token="<f>", global_image_tag="<g>"
    )
    return Family("idefics3", processor, image_input, lambda output: output["pixel_values"][0], get_text)


def compress_runs(text: str) -> tuple[str, list[int]]:
    """Returns text with one placeholder for each run, and the runs' lengths."""
    return re.sub("@+", "@", text), [len(run) for run in re.findall("@+", text)]


def record_case(family: Family, size: tuple[int, int], stores_pixels: bool) -> dict[str, Any]:
    image = draw_image(size)
    output = family.processor(images=[image], return_tensors="pt")
    tiles = family.get_tiles(output)
    text, run_lengths = compress_runs(family.get_text(output))
    case = {
        "name": f"{family.name}/{size[0]}x{size[1]}",
        "input": family.image_input,
        "size": {"X": size[0], "Y": size[1]},
        "tile_size": {"X": tiles.shape[3], "Y": tiles.shape[2]},
        "tile_count": len(tiles),
        "text": text,
        "run_lengths": run_lengths,
    }
    if stores_pixels:
        # A normalized value is stored as its 8-bit level, in an image of the tiles from top to bottom.
        levels = (
            tiles.permute(0, 2, 3, 1) * torch.tensor(family.image_input["std"])
            + torch.tensor(family.image_input["mean"])
        ) * 255
        assert (levels - levels.round()).abs().max() < 1e-3
        case["file"] = encode_base64(encode_file(image, "PNG"))
        case["expected"] = encode_base64(
            encode_file(Image.fromarray(levels.round().byte().flatten(0, 1).numpy()), "PNG")
        )
    return case


def write_records(path: Path, records: list[dict[str, Any]]) -> None:
    path.write_text("[\n" + ",\n".join(json.dumps(record, separators=(",", ":")) for record in records) + "\n]\n")


def main() -> None:
    output_directory = Path(sys.argv[1])
    write_records(output_directory / "files.json", [record_file(name, data) for name, data in build_files().items()])
    small = [
        build_qwen(2, 256, 1024),
        build_gemma3(2, 24),
        build_gemma4(2, 70),
        build_mistral3(3, 40),
        build_idefics3(2, 40, 16),
    ]
    published = [
        build_qwen(16, 65536, 4096 * 1024),
        build_gemma4(16, 280),
        build_mistral3(14, 1540),
        build_idefics3(16, 2048, 512),
    ]
    cases = [record_case(family, size, True) for family in small for size in SMALL_SIZES]
    cases += [record_case(family, size, False) for family in published for size in LARGE_SIZES]
    write_records(output_directory / "processors.json", cases)


if __name__ == "__main__":
    main()
