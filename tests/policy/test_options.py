"""Options are read by each program's table: whose they are, which take a value, and their spellings."""

import pytest

from bashward.errors import ConfigError
from tests.support.policy import assert_verdicts, policy


def test_a_global_option_or_a_value_is_not_the_subcommands_option():
    cases = r"""
        git -C sub branch -a
        git -C ../main branch --show-current
        git -c color.ui=never -C sub checkout main
        git switch -cfix
        git checkout -bfix-the-docs
        git tag -a v1 -m '-d is fixed'
        git tag -a v1 -mdone
        git stash -m drop
        git branch -d old
        git branch -u origin/fix
        git clean -n -e -f
        docker compose -f dev.yml -p app logs -f api
        gh pr -R a/b list
        sed -i '' '/^import/d' a.py
    """
    assert_verdicts(policy(), "allow", cases)
    cases = r"""
        git -C sub branch -C a b
        git branch --delete --force a
        git branch -Dr a
        git switch -fc fix
        git switch --discard-changes main
        git tag -m a -f v1
        git clean -e -n -f
        git -C -n clean -f
        git push -o -n
        docker compose -f ps down
        sed -i '' p /etc/a
    """
    assert_verdicts(policy(), "ask", cases)


def test_git_that_only_lists_takes_any_count():
    cases = "git reflog -7 \n git reflog -n12 \n git tag -n9 \n git branch -ar \n git remote -v show origin"
    assert_verdicts(policy("read-only"), "allow", cases)
    assert_verdicts(policy("read-only"), "ask", "git branch -ad a \n git branch -aD \n git reflog expire -7")


@pytest.mark.parametrize(
    ("rules", "denied", "allowed"),
    [
        (
            ["git commit -n", "git commit --no-verify"],
            "git commit -n -m a \n git commit -anm a \n git -C a commit --no-verify \n git commit --no-veri",
            """git commit -m "-n now counts lines"
            git commit -m --no-verify
            git commit -mn
            git commit -uno
            git commit -m "$(cat f)"
            git commit -- -n""",
        ),
        (["git --no-verify"], "git commit -n \n git push --no-verify", "git push -n \n git log -n 3"),
        (
            ["git branch -D", "git branch -d -f"],
            "git branch -D a \n git branch --delete --force a",
            "git branch -d a",
        ),
        (["git branch --delete"], "git branch -D a \n git branch -d a", "git branch -a"),
        (["git -C"], "git -C a status", "git branch -C a b"),
        (
            ["curl -X POST", "curl --request=POST"],
            "curl a -XPOST \n curl --request POST a",
            "curl -X GET POST",
        ),
        (
            ["kubectl -n prod delete"],
            "kubectl -n prod delete a \n kubectl delete a --namespace=prod",
            "kubectl -n dev delete a",
        ),
        (["npm install -g"], "npm --global install a \n npm install a -g", "npm install a"),
        (["docker compose down -v"], "docker compose -f a down --volumes", "docker compose -f a down"),
        (["docker compose rm -f"], "docker compose rm -f", "docker compose -f a rm"),
        (["find -delete"], "find . -delete", "find . -depth"),
        (["tool --mode=fast"], "tool --mode fast \n tool a --mode=fast", "tool --mode=slow"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_deny_rule_covers_each_spelling_of_its_options_and_nothing_else(rules, denied, allowed):
    for rule in rules:
        assert_verdicts(policy("sandbox-only", deny=[rule]), "deny", denied)
        assert_verdicts(policy("sandbox-only", deny=[rule]), "allow", allowed)


def test_wiping_a_database_is_a_question_however_the_tool_is_started():
    cases = r"""
        pnpm prisma migrate reset --force
        pnpm --filter api prisma migrate reset
        yarn prisma db push --force-reset
        yarn run -T prisma migrate reset
        yarn workspace api prisma migrate reset
        bun prisma migrate reset
        npx prisma@6 db push --accept-data-loss
        npx supabase db reset
        npx drizzle-kit push --force
        npx sequelize-cli db:drop
        php artisan migrate:fresh --seed
        ./artisan db:wipe
        php bin/console doctrine:database:drop --force
        bin/rails db:create db:reset
        bundle exec rake db:schema:load
        uv run python src/manage.py flush
        dotnet ef database drop
    """
    assert_verdicts(policy(), "ask", cases, because="wipes a database")
    cases = r"""
        pnpm prisma generate
        npx prisma db push
        npx drizzle-kit push
        php artisan migrate
        php "$f"; node $script
        rails db:migrate
        pnpm install /opt/a; yarn test -v; pnpm rm -r a; yarn watch --fast; pnpm build; bun a.ts
    """
    assert_verdicts(policy(), "allow", cases)
    assert_verdicts(policy(deny=["vitest -u"]), "deny", "pnpm vitest -u \n yarn -s vitest run -u")


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2003", "\u3000"])
def test_any_pasted_space_parts_the_words_of_a_rule(space):
    judge = policy(deny=[f"{space}git{space}push{space}", f">{space}secrets/**"])
    assert_verdicts(judge, "deny", "git push \n ls >secrets/a")


@pytest.mark.parametrize(
    "rule",
    ["git\u200b push", "\ufeffrm", "git push \u2013force", "rm \u201ca b\u201d", "git \u0440ush", "\uff52m"],
)
def test_a_character_that_only_looks_right_is_an_error_that_names_it(rule):
    with pytest.raises(ConfigError, match=r"policy.deny: .* holds U\+[0-9A-F]{4} \([a-z -]+\)"):
        policy(deny=[rule])


def test_other_letters_and_quoted_characters_are_taken_as_meant():
    judge = policy(deny=["cat résumé", "cat отчёт.txt", "cat 'a\u00a0\u2013b'"])
    assert_verdicts(judge, "deny", "cat résumé \n cat отчёт.txt \n cat a\u00a0\u2013b")


@pytest.mark.parametrize(
    ("preset", "command", "rules"),
    [
        ("dev", "make deploy", ("make deploy",)),
        ("dev", "make -j4 deploy-prod ENV=a", ("make -j4 deploy-prod",)),
        ("dev", "make clean deploy", ()),
        ("dev", "./gradlew :app:publish", ("./gradlew :app:publish",)),
        ("dev", "npm run deploy:prod", ("npm run deploy:prod",)),
        ("dev", "php artisan migrate:fresh", ("php artisan migrate:fresh",)),
        ("dev", "git branch -D old", ("git branch -D",)),
        ("dev", "git push origin main", ("git push",)),
        ("empty", "make deploy", ("make deploy",)),
    ],
)
def test_a_suggested_rule_allows_no_more_than_was_asked_about(preset, command, rules):
    judge = policy(preset)
    assert judge.suggest(judge.check(command)) == rules
