"""What other languages call a secret, and the words that join it to its value."""

# ruff: noqa: RUF001

import re
import unicodedata


def _spellings(words: str) -> list[str]:
    """Each word as given, with its accents as separate characters, and without them."""
    found = set()
    for word in re.split(r"\s*,\s*", words.strip()):
        apart = unicodedata.normalize("NFD", word)
        found |= {word, apart, re.sub("[\u0300-\u036f]", "", apart)}
    return sorted(found, key=lambda word: (-len(word), word))


# By the English name whose rules apply. `pass` and `key` are for words with other meanings too.
_NAMES = {
    "password": _spellings("""
        passwort, kennwort, mot de passe, contraseña, contrasenya, senha, palavra passe,
        wachtwoord, lösenord, adgangskode, kodeord, passord, salasana, hasło, haslo, heslo, jelszó,
        lozinka, şifre, şifrem, şifresi, şifreniz, parolam, parolası, kata sandi, kata laluan,
        mật khẩu, nenosiri, пароль, парола, κωδικός πρόσβασης, סיסמה, סיסמא, كلمة المرور,
        كلمة السر, كلمة مرور, رمز عبور, گذرواژه, پسورد, پاس ورڈ, पासवर्ड, পাসওয়ার্ড, கடவுச்சொல்,
        పాస్‌వర్డ్, รหัสผ่าน, 密码, 密碼, 口令, パスワード, ﾊﾟｽﾜｰﾄﾞ, パスフレーズ, パスコード, 暗証番号,
        비밀번호, 비밀 번호, 패스워드, 비번
    """),
    "secret": _spellings("""
        api schlüssel, zugangsschlüssel, geheimnis, clé api, clé d'api, clé secrète, jeton,
        clave api, clave de api, clave secreta, secreto, chave api, chave de api, chave secreta,
        segredo, chiave api, segreto, api sleutel, klucz api, api anahtarı, kunci api, khóa api,
        токен, секрет, api ключ, ключ api, секретный ключ, ключ доступа, مفتاح api, رمز الوصول,
        टोकन, api कुंजी, 密钥, 秘钥, 密鑰, 金鑰, 令牌, 權杖, トークン, シークレット, api キー,
        アクセスキー, シークレットキー, 秘密鍵, 토큰, 시크릿, api 키, 비밀 키, 액세스 키, 인증 키
    """),
    "pass": _spellings("clave, parola, parolă, mdp, sandi, κωδικός, رمز, 암호"),
    "key": _spellings("schlüssel, clé, chave, chiave, sleutel, klucz, anahtar, ключ, キー"),
}
# Without its accent, `clé` would be found in most English texts.
_NAMES = {
    kind: [word for word in words if "cle" not in word.split()] for kind, words in _NAMES.items()
}

FOREIGN_HINTS = tuple(
    {
        max(word.split(), key=lambda part: (part != "api", len(part))): None
        for words in _NAMES.values()
        for word in words
    }
)


def _any_of(words: list[str]) -> str:
    """Grouped by first letter, so that most of the words are never tried at a place."""
    rests: dict[str, list[str]] = {}
    for word in words:
        rests.setdefault(word[0], []).append("[ _-]?".join(map(re.escape, word[1:].split(" "))))
    return "|".join(
        f"[{first}{first.upper()}](?iu:{'|'.join(each)})" for first, each in rests.items()
    )


_FIRST = "".join(sorted({word[0] + word[0].upper() for each in _NAMES.values() for word in each}))
_KINDS = "|".join(f"(?P<as_{kind}>{_any_of(words)})" for kind, words in _NAMES.items())
FOREIGN_NAME = f"(?=[{_FIRST}])(?:{_KINDS})"

# "the password OF the database"
OF = "de|del|do|da|du|des|di|der|von|vom|für|zum|zur|para|pour|per|voor|van|för|til|dla|untuk"
OF += "|của|cho|от|для|к|до"
# "the password IS"
IS = "ist|lautet|war|est|c'est|es|era|é|è|är|er|jest|je|adalah|là|это|هي|هو|है|היא|[—–]"
PARTICLE = "(?:设置|設置|设定|設定|修改|重置|[设設改])[为為成]|就?是|[为為はがを는은가이를]|คือ"

# What a form or a manual says after "Password:".
SETTINGS = frozenset(
    _spellings("""
        erforderlich, pflichtfeld, leer, keins, keines, unbekannt, vergessen, falsch, ungültig, ja,
        nein, obligatoire, requis, facultatif, aucun, vide, oublié, incorrect, invalide, oui, non,
        obligatoria, obligatorio, requerida, opcional, ninguna, vacía, incorrecta, sí, obrigatória,
        obrigatório, nenhuma, vazia, incorreta, inválida, sim, não, verplicht, geen, wymagane, brak,
        zorunlu, gerekli, yok, wajib, обязателен, обязательно, нет, да, пусто, пустой, неверный,
        مطلوب, مطلوبة, आवश्यक, 必須, 任意, 必填, 필수
    """)
)


def english_name(match: re.Match[str]) -> str | None:
    """For a match of `FOREIGN_NAME`. A short word may be the end of another, as in `resenha`."""
    word, start = match["name"], match.start("name")
    if len(word) <= 6 and word[0].islower() and match.string[start - 1 : start].islower():
        return None
    return next(kind for kind in _NAMES if match[f"as_{kind}"])
