"""Options for reading text, as users write them. Nothing heavy is imported here."""


def as_delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n':
        raise ValueError(f"delimiter must be one character, or 'tab' or 'space', not {text!r}.")
    return character


def as_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, TypeError):
        raise ValueError(f"The encoding {name!r} is unknown; try cp1252 or utf-16.") from None
    return name
