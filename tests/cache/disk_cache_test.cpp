#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "cache/made_up.h"
#include "support/files.h"

namespace fusewright {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

/// The child exits with 0 if `body` is true.
pid_t startChild(llvm::function_ref<bool()> body) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);
  _exit([&]() noexcept { return body(); }() ? 0 : 1);
}

int statusOf(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// A write is cut short there, and one that starts there raises SIGXFSZ.
void limitFilesTo(rlim_t bytes) {
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

/// The process's next draft is cut short, and the call that would then remove it kills the process.
void dieInTheNextWrite() {
  limitFilesTo(1000);
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_unlinkat, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(steps), steps};
  std::signal(SIGSYS, [](int) { raise(SIGKILL); });
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
}

/// Root may otherwise write anywhere.
void dropCapabilities() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[2] = {};
  syscall(SYS_capset, &header, none);
}

class Disk : public testing::Test, protected ScratchCache {
 protected:
  enum class Made : uint8_t { Compiled, FromDisk, Wrong };

  static Made make(const std::string& name) {
    Made made = Made::FromDisk;
    const Binary binary = makeBinaries(compilationOf(name, [&] { made = Made::Compiled; }))[0];
    return binary == binaryOf(name) ? made : Made::Wrong;
  }

  std::string entryOf(const std::string& name) const {
    return folder + "/" + digestOf({name}) + ".fwkernel";
  }

  std::vector<fs::path> drafts() const {
    std::vector<fs::path> found;
    for (const fs::path& file : fs::directory_iterator(folder)) {
      if (file.extension() == ".fwdraft") found.push_back(file);
    }
    return found;
  }

  void expectRebuilt(const std::string& name, const std::string& damaged) const {
    std::ofstream(entryOf(name), std::ios::binary) << damaged;
    EXPECT_EQ(make(name), Made::Compiled);
    EXPECT_EQ(make(name), Made::FromDisk);
  }

  const DiskCache cache = DiskCache::fromEnvironment();
};

TEST_F(Disk, OnlyItsUserCanReadIt) {
  make("a");
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms(0700));
  EXPECT_EQ(fs::status(entryOf("a")).permissions(), fs::perms(0600));
}

TEST_F(Disk, EveryTruncationIsRebuilt) {
  make("a");
  const std::string whole = readFile(entryOf("a"));
  for (size_t length = 0; length < whole.size(); ++length)
    expectRebuilt("a", whole.substr(0, length));
  expectRebuilt("a", whole + '\0');
}

TEST_F(Disk, AFlippedBitInAnyByteIsRebuilt) {
  make("a");
  const std::string whole = readFile(entryOf("a"));
  for (size_t place = 0; place < whole.size(); ++place) {
    std::string damaged = whole;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << place % 8));
    expectRebuilt("a", damaged);
  }
}

TEST_F(Disk, AnEntryUnderAnotherKeyIsRebuilt) {
  make("a");
  make("b");
  expectRebuilt("a", readFile(entryOf("b")));
}

TEST_F(Disk, ALinkAPipeOrAFileThatOthersCanWriteIsNoEntry) {
  make("a");
  fs::rename(entryOf("a"), scratch / "elsewhere");
  fs::create_symlink(scratch / "elsewhere", entryOf("a"));
  EXPECT_EQ(make("a"), Made::Compiled);
  fs::permissions(entryOf("a"), fs::perms(0606));
  EXPECT_EQ(make("a"), Made::Compiled);
  fs::remove(entryOf("a"));
  mkfifo(entryOf("a").c_str(), 0600);
  EXPECT_EQ(make("a"), Made::Compiled);
  EXPECT_EQ(make("a"), Made::FromDisk);
}

TEST_F(Disk, AFolderThatOthersCanWriteToIsNotUsed) {
  make("a");
  for (const int mode : {0770, 0707, 01777}) {
    fs::permissions(folder, fs::perms(mode));
    EXPECT_EQ(make("a"), Made::Compiled);
    EXPECT_EQ(make("b"), Made::Compiled);
    EXPECT_FALSE(fs::exists(entryOf("b")));
    EXPECT_THAT(cache.usage().problem, HasSubstr("other users can write to it"));
  }
  fs::permissions(folder, fs::perms(0755));
  EXPECT_EQ(make("a"), Made::FromDisk);
}

TEST_F(Disk, AFolderOfAnotherUserIsNotUsed) {
  make("a");
  if (chown(folder.c_str(), geteuid() + 1, -1) != 0) GTEST_SKIP() << "only root can give it away";
  EXPECT_EQ(make("a"), Made::Compiled);
  EXPECT_THAT(cache.usage().problem, HasSubstr("another user owns it"));
}

TEST_F(Disk, AFullDiskCostsOnlySpeed) {
  make("old");
  for (const rlim_t room : {0, 100}) {
    const pid_t child = startChild([&] {
      std::signal(SIGXFSZ, SIG_IGN);
      limitFilesTo(room);
      return make("old") == Made::FromDisk && make("new") == Made::Compiled &&
             make("new") == Made::Compiled;
    });
    EXPECT_EQ(statusOf(child), 0);
    EXPECT_THAT(drafts(), testing::IsEmpty());
    EXPECT_EQ(cache.usage().entries, 1);
  }
}

TEST_F(Disk, AReadOnlyCacheIsStillRead) {
  make("old");
  for (const fs::path& file : fs::directory_iterator(folder))
    fs::permissions(file, fs::perms(0400));
  fs::permissions(folder, fs::perms(0500));
  const pid_t child = startChild([&] {
    dropCapabilities();
    return make("old") == Made::FromDisk && make("new") == Made::Compiled &&
           make("new") == Made::Compiled;
  });
  EXPECT_EQ(statusOf(child), 0);
  fs::permissions(folder, fs::perms(0700));
}

TEST_F(Disk, AFolderThatCannotBeMadeCostsOnlySpeed) {
  writeFile(folder, "a file is in its place");
  EXPECT_EQ(make("a"), Made::Compiled);
  EXPECT_EQ(make("a"), Made::Compiled);
}

TEST_F(Disk, ItStaysWithinItsSizeAndKeepsWhatIsUsed) {
  const DiskCache small{folder, 256 << 10};
  const auto store = [&](const std::string& name, size_t bytes) {
    small.store(digestOf({name}), binaryOf(name, bytes));
  };
  store("used", 5000);
  writeFile(folder + "/notes.fwkernel", "the user's own");
  for (int number = 0; number < 100; ++number) {
    store(std::to_string(number), 300 * number);
    ASSERT_LE(small.usage().bytes, small.limit_bytes);
    ASSERT_TRUE(small.find(digestOf({"used"})));
  }
  store("too large", small.limit_bytes);
  EXPECT_FALSE(fs::exists(entryOf("too large")));
  EXPECT_FALSE(fs::exists(entryOf("0")));
  EXPECT_TRUE(fs::exists(entryOf("99")));
  EXPECT_GT(small.usage().bytes, small.limit_bytes / 2);

  small.clear();
  EXPECT_EQ(small.usage().bytes, 0);
  EXPECT_TRUE(fs::exists(folder + "/notes.fwkernel"));
}

TEST_F(Disk, EightProcessesShareItThoughSomeAreKilledAsTheyWrite) {
  // Too small for all the entries, so that evictions race with the rest.
  const DiskCache small{folder, 1 << 20};
  std::vector<Binary> binaries;
  for (int number = 0; number < 24; ++number)
    binaries.push_back(binaryOf(std::to_string(number), 60'000));
  const auto work = [&](int process) {
    int hits = 0;
    for (int step = 0; step < 300; ++step) {
      const Binary& binary = binaries[(process + step * step / 7) % binaries.size()];
      const std::string key = digestOf({binary.symbol});
      const std::optional<Binary> found = small.find(key);
      if (found && found != binary) return false;
      hits += found.has_value();
      if (step == 20 * process && process % 2 == 1) dieInTheNextWrite();
      if (!found || step % 4 == 0) small.store(key, binary);
    }
    return hits > 0;
  };
  std::vector<pid_t> children;
  for (int process = 0; process < 8; ++process)
    children.push_back(startChild([&] { return work(process); }));
  for (int process = 0; process < 8; ++process)
    EXPECT_EQ(statusOf(children[process]), process % 2 == 1 ? SIGKILL : 0) << process;
  EXPECT_TRUE(work(0));
}

TEST_F(Disk, AKilledWritersDraftIsNoEntryAndGoesOnceItIsOld) {
  const DiskCache small{folder, 32 << 10};
  const pid_t child = startChild([&] {
    dieInTheNextWrite();
    small.store(digestOf({"a"}), binaryOf("a", 5000));
    return true;
  });
  EXPECT_EQ(statusOf(child), SIGKILL);
  EXPECT_EQ(small.usage().entries, 0);
  small.store(digestOf({"b"}), binaryOf("b"));
  ASSERT_EQ(drafts().size(), 1);
  fs::last_write_time(drafts()[0], fs::file_time_type::clock::now() - std::chrono::hours(1));
  small.store(digestOf({"c"}), binaryOf("c"));
  EXPECT_THAT(drafts(), testing::IsEmpty());
}

}  // namespace
}  // namespace fusewright
