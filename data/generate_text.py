"""Writes the made-up text samples in this folder, and a tokenizer for them: python data/generate_text.py"""

import json
import random
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FOLDER = Path(__file__).parent
ANIMALS = {
    "cat": ("fish", "house"),
    "cow": ("grass", "field"),
    "owl": ("mice", "tree"),
    "bee": ("nectar", "hive"),
    "frog": ("flies", "pond"),
    "bear": ("berries", "cave"),
}
GERMAN = {"cat": "Katze", "cow": "Kuh", "owl": "Eule", "bee": "Biene"}
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def fact(rng: random.Random) -> tuple[str, str]:
    """A question and its answer."""
    animal, (food, home) = rng.choice(list(ANIMALS.items()))
    eats = f"What does the {animal} eat?", f"The {animal} eats {food}."
    lives = f"Where does the {animal} live?", f"The {animal} lives in a {home}."
    return rng.choice([eats, lives])


def chat(rng: random.Random) -> list[dict[str, str]]:
    messages = [{"role": "system", "content": "Answer in one line."}] if rng.random() < 0.2 else []
    for question, answer in (fact(rng) for _ in range(rng.randint(1, 3))):
        messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return messages


def preference(rng: random.Random) -> dict[str, object]:
    """A question, its answer, and the answer to another."""
    question, answer = fact(rng)
    wrong = next(other for _, other in iter(lambda: fact(rng), None) if other != answer)
    said = {"prompt": ("user", question), "chosen": ("assistant", answer), "rejected": ("assistant", wrong)}
    return {name: [{"role": role, "content": text}] for name, (role, text) in said.items()}


def tagged(rng: random.Random) -> dict[str, object]:
    words = fact(rng)[1].removesuffix(".").split()
    last = "FOOD" if "eats" in words else "PLACE"
    return {"words": words, "tags": ["O", "ANIMAL", *["O"] * (len(words) - 3), last]}


def translation(rng: random.Random) -> dict[str, object]:
    one, other = rng.sample(list(GERMAN), 2)
    return {"en": f"The {one} sees the {other}.", "de": f"Die {GERMAN[one]} sieht die {GERMAN[other]}."}


def image_chat(file: Path) -> dict[str, object]:
    question = [{"type": "image"}, {"type": "text", "text": "What is it?"}]
    answer = [{"type": "text", "text": f"A {file.parent.name}."}]
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"image": file.relative_to(FOLDER).as_posix(), "messages": messages}


def write_lines(name: str, rows: list[dict[str, object]]) -> None:
    (FOLDER / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_tokenizer(texts: list[str]) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    specials, alphabet = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=384, special_tokens=specials, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(texts, trainer)
    (FOLDER / "tokenizer").mkdir(exist_ok=True)
    tokenizer.save(str(FOLDER / "tokenizer/tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (FOLDER / "tokenizer/tokenizer_config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    rng = random.Random(0)
    chats = [chat(rng) for _ in range(200)]
    notes = [" ".join(fact(rng)[1] for _ in range(rng.randint(1, 8))) for _ in range(300)]
    write_lines("chats.jsonl", [{"messages": messages} for messages in chats])
    write_lines("notes.jsonl", [{"id": row, "text": text} for row, text in enumerate(notes)])
    answers = [fact(rng) for _ in range(120)]
    write_lines("answers.jsonl", [{"prompt": question, "completion": answer} for question, answer in answers])
    write_lines("preferences.jsonl", [preference(rng) for _ in range(120)])
    write_lines("tagged.jsonl", [tagged(rng) for _ in range(60)])
    write_lines("translations.jsonl", [translation(rng) for _ in range(40)])
    write_lines("image_chats.jsonl", [image_chat(file) for file in sorted(FOLDER.glob("pictures/*/*.jpg"))])
    write_tokenizer(notes + [text for messages in chats for message in messages for text in message.values()])
