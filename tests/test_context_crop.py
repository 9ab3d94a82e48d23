"""The context crop covers the whole person, and no more."""

import math

import numpy as np
import pytest
import torch
from helpers import compute_abs_difference, load_portrait
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from racegan.inference.context_crop import compute_extended_padding, extract_context_crop
from racegan.models.fast.body_parser import PERSON_CHANNEL
from racegan.models.fast.perception import load_body_parser

PIXELS = np.zeros((700, 700, 3), np.uint8)
FACE_SIZE = 16
CPU = torch.device("cpu")


def make_face_transform(degrees):
    """Return the transform of a face that is 30 px wide, near the top of the image."""
    axis = 15 * np.exp(1j * np.radians(degrees))
    return np.array([[axis.real, -axis.imag, 350], [axis.imag, axis.real, 100]])


def add_standing_person(context, last_row=None):
    top, left = context.corner
    person = torch.zeros_like(context.pixels[:, :1])
    person[..., top:last_row, left : left + FACE_SIZE] = 1
    return context._replace(person_mask=person)


def contains_point(frame, point):
    return np.abs(np.linalg.solve(frame.transform[:, :2], point - frame.transform[:, 2])).max() < 1


@pytest.mark.parametrize(("image_height", "last_row"), [(700, -FACE_SIZE), (180, None)])
def test_padding_is_not_extended_if_the_person_or_the_image_ends(image_height, last_row):
    context, frame = extract_context_crop(PIXELS[:image_height], make_face_transform(0), FACE_SIZE, CPU)
    assert compute_extended_padding(add_standing_person(context, last_row), frame) is None


@given(degrees=st.floats(-20, 20))
def test_extended_padding_covers_the_feet_under_a_tilted_head(degrees):
    context, frame = extract_context_crop(PIXELS, make_face_transform(degrees), FACE_SIZE, CPU)
    padding = compute_extended_padding(add_standing_person(context), frame)
    _, extended = extract_context_crop(PIXELS, make_face_transform(degrees), FACE_SIZE, CPU, padding)
    feet = np.array([350, 100 + 12 * 30])
    assert not contains_point(frame, feet)
    assert contains_point(extended, feet)
    assert math.prod(extended.size) < 4.5 * math.prod(frame.size)


def test_fade_falls_to_zero_only_on_truncated_sides():
    _, frame = extract_context_crop(PIXELS[:180], make_face_transform(0), FACE_SIZE, CPU)
    fade = frame.compute_fade()[0, 0]
    center = frame.size[1] // 2
    assert fade[-1, center] == 1
    assert max(fade[0, center], fade[-1, 0], fade[-1, -1]) < 0.01


@pytest.mark.parametrize("person_continues", [True, False])
def test_distant_skin_is_recolored_if_the_person_continues(translator, monkeypatch, person_continues):
    """No full-length image is bundled, so the parser's output is overridden below the chest."""
    image = Image.new("RGB", (350, 1500), "tan")
    image.paste(load_portrait())
    parser = load_body_parser(CPU)

    def parse_with_body(view, corner, backend):
        logits = parser(view, corner, backend)
        body = logits[:, :, corner[0] + 128 :]
        body[:] = -9
        body[:, 0] = 9
        body[:, PERSON_CHANNEL] = 9 if person_continues else -9
        return logits

    monkeypatch.setattr("racegan.models.fast.perception.load_body_parser", lambda _: parse_with_body)
    change = compute_abs_difference(translator.translate(image, "black", force=True), image)[1200:1400, 100:250]
    if person_continues:
        assert change.mean() > 30
    else:
        assert change.max() == 0
