"""The settings in a form that is safe to log. When in doubt, a value is masked."""

import re

from pydantic import BaseModel, SecretStr

MASK = "***"


def masked(value: object) -> object:
    """Settings, or a part of them, as plain values for JSON, with their defaults filled in.

    Masks each password, and the login and query of each URL. A field that the model hides from
    `repr` holds free-form Kafka or Spark properties, any of which may be a secret, so only the
    keys of such a field are kept.
    """
    if isinstance(value, SecretStr):
        return MASK
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {
            name: masked(each) if fields[name].repr else dict.fromkeys(each, MASK)
            for name, each in value
        }
    if isinstance(value, list):
        return [masked(each) for each in value]
    if isinstance(value, dict):
        return {key: masked(each) for key, each in value.items()}
    if isinstance(value, str) and "://" in value:
        without_login = re.sub(r"://.*@", f"://{MASK}@", value)
        return re.sub(r"\?.*", f"?{MASK}", without_login)
    return value
