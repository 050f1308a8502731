use std::fs;

use super::*;
use crate::boundary::git::Format;
use crate::boundary::git::testing::shell;

/// Enough refs for many blocks and an index, then changes that stay in loose files or newer tables.
const MANY_REFS: &str = "git commit -q --allow-empty -m one && git tag -am tag annotated \
    && seq 1000 | sed 's,.*,create refs/heads/topic/& HEAD,' | git update-ref --stdin && git pack-refs --all \
    && git commit -q --allow-empty -m two && git branch -qD topic/7 && git branch -qf topic/8 \
    && git symbolic-ref refs/remotes/origin/HEAD refs/heads/topic/9 && git worktree add -q linked topic/10";

fn read(folder: &Path) -> Result<Refs> {
    Refs::read(folder, Format::read(folder)?.refs, &mut Stamps::default())
}

#[test]
fn refs_are_read_as_git_reads_them_in_each_format() {
    let formats = [
        "",
        "--object-format=sha256",
        "--ref-format=reftable",
        "--ref-format=reftable --object-format=sha256",
        "--ref-format=reftable && git config reftable.blockSize 300",
    ];
    for format in formats {
        let top = tempfile::tempdir().unwrap();
        shell(top.path(), &format!("git init -qb main {format} && {MANY_REFS}"));
        let folder = top.path().join(".git");
        let refs = read(&folder).unwrap();
        let found: String =
            refs.0.iter().map(|(name, target)| format!("{} {name}\n", refs.resolve(target).unwrap())).collect();
        assert_eq!(found, shell(top.path(), "git show-ref --head"), "{format}");

        let storage = Format::read(&folder).unwrap().refs;
        let head = |folder: &Path| read_head(folder, storage, &mut Stamps::default()).unwrap().unwrap().to_string();
        assert_eq!(head(&folder), "refs/heads/main", "{format}");
        assert_eq!(head(&folder.join("worktrees/linked")), "refs/heads/topic/10", "{format}");
    }
}

#[test]
fn a_reflog_in_tables_is_read_as_git_reads_it() {
    let top = tempfile::tempdir().unwrap();
    let stash = "for n in $(seq 12); do echo $n > file && git stash -qu; done && git stash drop -q 3";
    shell(top.path(), &format!("git init -q --ref-format=reftable && {MANY_REFS} && {stash}"));
    let folder = top.path().join(".git/reftable");
    let mut log = reftable::Reflog::of("refs/stash");
    for name in reftable::table_names(&fs::read(folder.join(reftable::LIST)).unwrap()).unwrap() {
        log.add(&fs::read(folder.join(name)).unwrap()).unwrap();
    }
    let found: String = log.objects().iter().map(|id| format!("{id}\n")).collect();
    assert_eq!(found, shell(top.path(), "git stash list --format=%H"));
}

#[test]
fn a_packed_line_that_only_git_accepts_still_counts() {
    let id = "a".repeat(40);
    let refs = decode_packed(format!("# pack-refs with:\n{id}\trefs/heads/odd\n").as_bytes());
    assert_eq!(refs[b"refs/heads/odd".as_bstr()].to_string(), id);
}

#[test]
fn a_table_that_git_cannot_read_is_empty_and_one_that_it_might_is_an_error() {
    let top = tempfile::tempdir().unwrap();
    shell(top.path(), "git init -q --ref-format=reftable && git commit -q --allow-empty -m one && git pack-refs");
    let folder = top.path().join(".git");
    let table = folder.join("reftable").join(fs::read_to_string(folder.join("reftable/tables.list")).unwrap().trim());
    let whole = fs::read(&table).unwrap();
    assert_eq!(read(&folder).unwrap().0.len(), 2);

    fs::remove_file(&table).unwrap();
    assert_eq!(read(&folder).unwrap().0.len(), 0);
    fs::write(&table, &whole[..whole.len() - 1]).unwrap();
    assert_eq!(read(&folder).unwrap().0.len(), 0);
    fs::write(&table, [b"REFT\x03", &whole[5..]].concat()).unwrap();
    assert!(read(&folder).unwrap_err().to_string().contains("does not know"));
}
