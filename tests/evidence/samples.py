"""Texts for redaction, model-labelled. Credentials are put together here, so none is a literal."""

# ruff: noqa: RUF001

RANDOM = "Zq7x" + "K2mVb9Lr" + "T4wYc8Nd" + "H3sJf6Gp" + "E5uA1oXi"
UPPER = "Q7XK2MVB" + "4LRT3WYC"
HEX = "9f86d081" + "884c7d65" + "9a2feaa0" + "c55ad015"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9." + "eyJ" + "zdWIiOiIxIn0." + RANDOM
GIT_HASH = "3b18e512dba79e4c8300dd08aeb37f8e728b8dad"
UUID = "550e8400-e29b-41d4-a716-446655440000"

_PREFIXES = """
    sk- sk-proj- sk-ant-api03- sk-or-v1- sk_live_ sk_test_ rk_live_ whsec_ ghp_ gho_ ghu_ ghs_ ghr_
    github_pat_11 glpat- xoxb-12- xoxp-12- xapp-1- AIza ya29. GOCSPX- hf_ npm_ gsk_ xai- pplx- r8_
    SG. hvs. pypi-AgE dckr_pat_ dop_v1_ shpat_ nvapi- tvly- lin_api_ LTAI key- token-
    sk_ csk- pcsk_ lsv2_pt_ figd_ sntrys_ sb_secret_ rubygems_ tskey-auth- PMAK- dp.pt. 1//0
"""
PREFIXES = _PREFIXES.split()

TOKENS = [
    *(prefix + RANDOM for prefix in PREFIXES),
    *(prefix + "a" * 36 for prefix in ("sk-", "ghp_", "hf_", "npm_", "AIza", "glpat-")),
    "sk-" + HEX,
    "sk-" + "abcdefgh",
    "sk-" + "test-1234-not-real",
    "key-" + HEX,
    "dapi" + HEX,
    "token-" + "abcd1234",
    "AKIA" + UPPER,
    "ASIA" + UPPER,
    "AGE-SECRET-" + "KEY-1" + UPPER * 3,
    "123456789" + ":AA" + RANDOM,
    JWT,
]


def pem(label, *lines, closed=True):
    edge = "-" * 5
    end = [f"{edge}END {label}{edge}"] if closed else []
    return "\n".join([f"{edge}BEGIN {label}{edge}", *lines, *end])


# The secret stands between « and ». $R is RANDOM and $H is HEX.
MARKED = r"""
export DB_PASSWORD=«hunter2» && make
PGPASSWORD=«swordfish» psql -h db
POSTGRES_PASSWORD=«postgres»
MYSQL_PWD=«abc» mysql
DB_PASS=«letmein»
PASSWORD=«my_secret_password»
PASSWORD=«$2b$12$abc/def»
PASSWORD=«p@ss;w0rd&more,x»
PASSWORD=«Pa(ss)word9»
PASSWORD=«{x9!kq}»
PASSWORD=«密码123»
password=«123456»
password=«correct.horse.battery»
password = «hunter»
password = «changed»
password = «my_secret_password»
aws configure set aws_secret_access_key «$R/x»
ENV DB_PASSWORD «hunter2»
machine example.com login ann password «hunter2»
CREATE USER ann WITH PASSWORD '«tulip»';
Use the token «$R» for now
CREDENTIALS=«hunter2»
Send Bearer «abcdefghijkl» along
PROJECT_TOKEN=«tulip»
API_KEY=«xxxxxxxx»
PASSWORD='«$ecret»'
PASSWORD=«/tulip»
password: «my secret phrase»
password: «Tulip99», user: ann
AWS_SECRET_ACCESS_KEY=«/$R+x/y»
aws_secret_access_key = «$R»
SECRET_KEY_BASE=«$H»
DB_PASSWORD_PROD=«tulip»
API_KEY_2=«tulip»
STRIPE_KEY=«$R»
API_KEY_OPENAI=«$H»
TOKEN_FOR_CI=«$R»
export TOKEN="«two words»" # mine
export CLIENT_SECRET='«it''s»'; ls
API_TOKEN ?= «abc123»
$env:API_KEY = "«abc»"
Use api_key=«abc123». Then retry.
Set it (token=«abc123») first
Run `TOKEN=«abc123»` first
cmd: "export PASSWORD=«abc» && run"
docker run -e "DB_PASSWORD=«abc»" -e DEBUG=1 app
tool --password=«abc» --verbose
tool --password «swordfish» --verbose
tool --api-key «abc123def» --verbose
tool --token "«abc def»" --verbose
java -Dspring.datasource.password=«abc» -jar x
//registry.example.com/:_authToken=«$H»
Server=db;User Id=sa;Password=«abc!1»;Encrypt=true
AccountName=shop;AccountKey=«$R==»;EndpointSuffix=example.net
https://example.com/cb?access_token=«abc123»&state=ok
https://example.com/maps?key=«$R»&q=x
https://example.com/blob?sv=1&sig=«$R%3D»&se=2
{"password": "«a \"b\" c»", "user": "ann"}
{"apiKey":"«abc»","retries":3}
{"client_secret": "«stored in vault»"}
{"password": «123456», "user": "ann"}
{"api_keys": ["«abc", "def»"], "n": 2}
{"auth": "«$R==»"}
{"name": "DB_PASSWORD", "value": "«abc»"}
{'token': '«abc»'}
"{\"password\": \"«abc»\", \"user\": \"ann\"}"
{"password": "«cut off in the mid»
{password: «abc», user: ann}
:password => "«abc»"
password := "«abc»"
password: str = "«abc»"
os.environ["API_KEY"] = "«abc»"
connect(user="ann", password="«abc»")
SECRET_KEY = b'«abc»'
<password>«abc»</password>
password: «swordfish»
password: «correct horse battery staple»
password: «hunter2» # rotate it
password: «hunter2» and max_tokens: 4096
Log in with password: «swordfish» and tell me
x-api-key: «abc123»
API key: «abc123»
**Password:** «hunter2»
`DB_PASSWORD`: `«hunter2»`
user: ann pass: «hunter2»
My password is «hunter2», keep it safe
the API key is «$H».
the password is "«open sesame»"
数据库密码：«hunter2»，请记住
密码是«hunter2»然后登录
我的password=«abc»。
Authorization: Bearer «abc»
Authorization: Basic «YW5uOmFiYw==»
authorization: «abc123»
curl -H "Authorization: token «$H»" localhost
{"Authorization": "Bearer «abc»"}
Send Bearer «$R.x-y» along.
Cookie: «sid=abc; theme=dark»
curl -s -u ann:«abc» localhost
sshpass -p «abc» ssh -p 22 db
redis-cli -h cache -a «abc» ping
docker login -u ann -p «abc» registry.example.com
CREATE USER ann IDENTIFIED BY '«abc»';
define('DB_PASSWORD', '«abc»');
os.getenv("API_KEY", "«abc»")
<add key="Password" value="«abc»"/>
$env:TOKEN = "«abc»"
Note: password = «abc»
DBPASS=«abc»
SECRET_STRIPE=«hunter2» PASSWORD_FOR_DB=«hunter2» API_KEY_OPENAI=«hunter2»
password_confirmation: «hunter2»
password: &shared «abc»
password: !!str «123456»
Log in with password '«hunter2»'
The password for the database is «hunter2».
API key for prod: «$R»
| password | «hunter2» |
mysql -u root -p«abc» shop
postgres://ann:«hunter2»@db:5432/shop
postgres://ann:«p@ss:w0rd»@db/shop?x=a@b
postgres://ann:«ab/cd#e»@db/shop
postgres://ann:«12345»@db/shop
smtp://ann@example.com:«abc»@mail.example.com
redis://:«abc»@cache:6379/0
amqp://a:«one»@x,amqp://b:«two»@y
Connect to postgres://ann:«hunt»
https://«$H»@example.com/repo.git
https://x-access-token:«abc123»@example.com/repo.git
https://hooks.slack.com/services/«T01/B02/$R»
PASSWORD=«Summer(2024)»
export DB_PASSWORD=«pass(word)» && make
API_TOKEN=«abc[12]»
password: «Summer(24)»
password = «summer(2024)»
password=«Pass(word)!»
The password is «Winter[2025]».
user.setPassword("«tulip»");
user.set_password('«open sesame»')
builder().username("ann").password("«tulip»").apiKey("«abc»")
"client.withAccessToken(\"«abc123»\")"
props.setProperty("db.password", "«tulip»");
smtp.login("ann@example.com", "«tulip»")
get(url, auth=("ann", "«tulip»"))
Passwort: «geheim»
Passwort: «Sommer 2024»
Password: «Blue Moon 1969!», user: ann
Mot de passe : «Soleil 2024».
Пароль: «Лето 2024»
密码：«春天2024»，请记住
パスワード: «さくら2024»
비밀번호: «사랑해1234»
Passwort: «geheim», Benutzer: anna
Datenbankpasswort: «Sommer(2024)» bitte merken
DB_PASSWORT=«geheim»
Das Kennwort für die Datenbank lautet «hunter2».
API-Schlüssel: «abc123def»
Der Token ist «$H»
Mot de passe : «soleil»
{"motDePasse": "«soleil»"}
Le mot de passe est «hunter2».
CONTRASEÑA=«tulipán»
contrasena: «hunter2»
La contraseña de la base de datos es «hunter2»
mi clave es «hunter2»
A senha do banco é «hunter2»
dbSenha = "«tulipa»"
La password è «hunter2»
Wachtwoord: «hunter2»
Hasło: «hunter2»
Şifrem «hunter2»
Kata sandi: «hunter2»
Mật khẩu là «hunter2»
Пароль: «ромашка»
пароль от базы — «hunter2»
Пароль администратора: «hunter2»
Токен: «$R»
كلمة المرور: «hunter2»
मेरा पासवर्ड «hunter2» है
รหัสผ่านคือ«hunter2»ครับ
パスワード: «hunter2»
パスワード：　«tulip»
パスワードは«hunter2»です
パスワードは「«ひみつ»」です
パスワードを«hunter2»に変更
パスワード＝«ｈｕｎｔｅｒ２»
APIキーは «$R» です
passwordは«hunter2»です
비밀번호: «hunter2»
비밀번호는 «hunter2»입니다
密碼為«hunter2»
密码是：«123456»
把密码改成«hunter2»吧
账号ann密码«hunter2»
**密码：**«hunter2»
密钥：«abc123»
""".strip().splitlines()

MARKED += [
    "«AKIA" + UPPER + "»,«$R/a+b»",
    "db:\n  password:\n    «hunter2»\n  port: 5432",
    'api_keys:\n  - "«$R»"\nport: 5432',
    "db:\n  user: ann\n  password: «s3cret and more»\n  port: 5432",
    "db:\r\n  password: «abc»\r\n  port: 5432",
    "a:\n  secret: |\n    «one\n\n    two»\n  port: 5432",
    "env:\n  - name: API_TOKEN\n    value: «abc»\n  - name: MODE\n    value: fast",
    '{"password":\n  "«abc»"}',
    "Username:\nann\nPassword:\n«hunter2x»\nRole:\nadmin",
    "Here is the password:\r\n\r\n«Tr0ub4dor&3»\r\n\r\nThanks",
    "Password: \n  «Summer(2024)»",
    "**Password:**\n`«hunter2x»`",
    "the password is\n«hunter2x»",
    "The password is:\n```text\n«hunter2x!»\n```",
    "API key:\n«$R»",
    "Client secret:\n> «$R==»",
    "Das Passwort lautet:\n«Sommer2024!»",
    "パスワード\uff1a\n«Sakura2024»",
    "密码:\n«123456»",
    'SECRET = """«one\ntwo»"""\nDEBUG = True',
    "TOKEN=«" + "ab1" * 500 + "» next",
    'TOKEN="«' + "ab 1" * 500 + '»" next',
]

ORDINARY = rf"""
task-scheduler-v2 and disk-encryption and risk-assessment-2024
key-management, token-based-authentication, key-value-store and key-rotation-policy-v2
sk-learn-pipeline in the sk-SK locale, with sk-ssh-ed25519 keys
hf_hub_download, npm_config_registry, npm_package_version and ghp_token
ASIAPACIFIC sales, SG.Mail.send and the xai-sdk
max_tokens: 4096
token_limit=5
max_token=4096 eos_token="</s>" pad_token=0 next_page_token=abc123
token: 5
`{"a long line " * 20}` ends in `?token=`. `GET` it.
The token is base64-encoded, the password is argon2id and the secret is 32-byte
Password: minimum 12 characters
token: expires after 15 minutes
Access token: short-lived
password min_length=12, password sha256, the password "field", token refresh_interval_in_seconds
Bearer authentication needs a Bearer access_token
tokenizer: bert-base-uncased
commit {GIT_HASH} and id {UUID}
key: {GIT_HASH}
cache_key={HEX} idempotency_key={UUID} cache-key-{HEX}
password_hash={HEX}
sha256:{HEX}{HEX}
public_key: {RANDOM}
the password is stored in vault
The token is expired, and the secret is well-known.
The password is `required` by the form
Password: stored in vault
password: see the vault
The secret: always write the test first.
A token: smallest unit of text
Bearer tokens, bearer authentication and the bearer of bad news
Authorization: Bearer $TOKEN
Authorization: Bearer <token>
Use the Authorization: Bearer header
password_file=/run/secrets/db password_min_length=12 token_url=https://example.com/t
secret_name: prod-db-credentials
private_key: ~/.ssh/id_ed25519
PWD=/home/ann OLDPWD=/tmp
primary_key=True sort_key: created_at key=value
author: Ann Lee, bypass=true, monkey=patch, compass: north
auth: oauth2
pass: 12, fail: 0, first_pass=quick
password: null
use_token: true
PASSWORD=
PASSWORD=""
PASSWORD=$DB_PASSWORD API_KEY="${{KEY}}" TOKEN=$(cat file) SECRET=%SECRET%
token: ${{{{ secrets.GITHUB_TOKEN }}}}
password: "{{{{ vault_password }}}}"
api_key=<your key> password=**** token=... API_KEY=your-api-key
Set `TOKEN=` in the file, then run `make`.
def login(password: str, token: Optional[str] = None): ...
token = get_token()
token = await fetch(url)
api_key = os.environ["API_KEY"]
apiKey: process.env.API_KEY,
self.token = inline_token
token = access_token
headers["api-key"] = value
{{"token": token, "password": db_password}}
def sign(private_key: RSAPrivateKey, password: HiddenText | None): ...
print(f"password={{password!r}}")
API key: `OPENAI_API_KEY`, and the token is `GITHUB_TOKEN`
Never an authorization: `prepare()` decides
Client(api_key=api_key, password=db_password)
if token == other or password != "": pass
password = input("Password: ") or default("x")
Token::new(kind)
Use the --token flag or --password option
git@example.com:ann/repo.git and ssh://git@example.com:22/repo
http://localhost:8080/users/@ann and http://[::1]:80/a@b
https://example.com:8443?mail=ann@example.com
postgres://ann:${{PASSWORD}}@db/shop
Listen on http://localhost:8080
Listen on http://host:port
mysql -u root -p shop
sshpass -e ssh -p 22 db
docker run -p 8080:80 app
uses: docker://alpine:latest
docker://alpine:3.19@sha256:{HEX} and file://C:/Users/ann@home/x
id-token: write
password_hasher=argon2 secret_cipher=aes256 token_encoding=cl100k_base
for name in ("API_TOKEN", "API_SECRET"): ...
The password for the database is stored in vault
| password | string |
密码：请查看保险库
password = args[1]; secret = randomBytes(32); token = tokens[0]
password: String(128)
password: varchar(255)
PASSWORD=get_password() TOKEN=os.environ["T"] SECRET=token_hex(32)
Settings(PASSWORD=read(path), DEBUG=True)
setPassword(""); setPassword(value); setPasswordError("Too short"); setToken("$TOKEN")
getSecret("prod/db"); getpass("Password: "); lexer.token("if"); Token("NAME")
prompt.password("Your password"); row.get("password", "none"); login(user, password)
Passwort: mindestens 12 Zeichen
Passwort: 12 Zeichen oder mehr
Passwort: erforderlich
Passwort: geändert 2024
Passwort: Siehe Seite 12
Passwort: Seit 2024 im Tresor
la contraseña PKCS#12 del certificado
the password PKCS#8 file
パスワード: 8文字以上
Das Passwort ist abgelaufen, und das Kennwort ist 12-stellig.
Passwort vergessen: Link
Passwort: $DB_PASSWORT
passwort = eingabe.lesen()
Mot de passe : voir le coffre
La contraseña es obligatoria. Palabra clave: seguridad. La clave es practicar.
Resenha: excelente
La parola: ciao
Пароль: не указан
Токен: 128000
पासवर्ड: आवश्यक
パスワード: 必須
パスワードは8文字以上です。パスワードは1Passwordに保存。パスワードをconfig.yamlに書く
最大トークン: 128000、トークンは200000まで、tokenは128000まで
キー: user_id
--ask-password パスワードを別途入力する。TOKEN が 'match' のとき
비밀번호는 bcrypt로 저장합니다. 비밀번호: 필수
密码为空，密码是SHA256加密的
Set the password to 12345678-character strings, and send the token to 10.0.0.1
""".strip().splitlines()

ORDINARY += [
    "if not token:\n    return None",
    "secret:\n  name: db",
    "secrets:\n  - db_password",
    "if not token:\n    sys.exit(1)",
    "if not password:\n    attempts+=1",
    "if not password:\n    log2()",
    "PASSWORD=\nPORT=8080",
    "Set the password:\nPORT=8080",
    "Password:\nSorry, try again.",
    "Password:\nUsername",
    "Password:\nann@db1:~$",
    "Hash the password:\nargon2id",
    "It reads the token:\n```\n$GITHUB_TOKEN\n```",
    "This file has the API key:\nconfig/prod2.yaml",
    "Here we check the password:\nauth2.py",
    pem("PUBLIC KEY", RANDOM),
    pem("CERTIFICATE", RANDOM),
]
