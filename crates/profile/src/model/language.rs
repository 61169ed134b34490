//! The language of a frame and how its code runs, with all that this crate knows of each language.
//!
//! To add a language, give it a variant of [`Language`], a place in [`Language::ALL`] and a
//! [`Description`]. Every format and the viewer take its names from that description, and its
//! category and colour from the frame's [`Execution`].

/// The language of a frame's source, as its runtime reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Language {
    /// Machine code that no runtime has claimed: C, Rust and Go, the kernel, and what a perf map or
    /// a jitdump names.
    Unknown,
    /// Java, and the other languages of its virtual machine.
    Java,
    /// JavaScript.
    JavaScript,
    /// Python.
    Python,
    /// Ruby.
    Ruby,
    /// PHP.
    Php,
    /// Perl.
    Perl,
}

impl Language {
    /// Every language.
    pub const ALL: &[Self] = &[
        Self::Unknown,
        Self::Java,
        Self::JavaScript,
        Self::Python,
        Self::Ruby,
        Self::Php,
        Self::Perl,
    ];

    pub(crate) fn description(self) -> &'static Description {
        match self {
            Self::Unknown => &UNKNOWN,
            Self::Java => &JAVA,
            Self::JavaScript => &JAVASCRIPT,
            Self::Python => &PYTHON,
            Self::Ruby => &RUBY,
            Self::Php => &PHP,
            Self::Perl => &PERL,
        }
    }

    /// Its name as people write it, such as `JavaScript`. It may be stored, so it never changes.
    pub fn name(self) -> &'static str {
        self.description().name
    }

    /// The inverse of [`Language::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|language| language.name() == name)
    }

    /// Its value for `profile.frame.type` in OpenTelemetry's semantic conventions.
    pub fn opentelemetry_frame_type(self) -> &'static str {
        self.description().opentelemetry_frame_type
    }
}

/// How a frame's code runs. Whether a function was inlined is told by
/// [`Frame::lines`](crate::Frame::lines).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Execution {
    /// As machine code in user space that was compiled ahead of time, or that nothing has named.
    Native,
    /// As machine code of the kernel.
    Kernel,
    /// As machine code that was compiled at run time.
    Jit,
    /// In an interpreter.
    Interpreted,
}

impl Execution {
    /// A word for it. It may be stored, so it never changes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Kernel => "kernel",
            Self::Jit => "jit",
            Self::Interpreted => "interpreted",
        }
    }

    /// The inverse of [`Execution::name`].
    pub fn from_name(name: &str) -> Option<Self> {
        let all = [Self::Native, Self::Kernel, Self::Jit, Self::Interpreted];
        all.into_iter().find(|execution| execution.name() == name)
    }
}

/// What kind of code a frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Code {
    /// Its language.
    pub language: Language,
    /// How it runs.
    pub execution: Execution,
}

const KERNEL_MAPPING: &str = "[kernel.kallsyms]";
const JIT_MAPPING: &str = "[jit]";

impl Code {
    /// The code of an executable or a library.
    pub const NATIVE: Self = Self {
        language: Language::Unknown,
        execution: Execution::Native,
    };

    /// The kernel's code.
    pub const KERNEL: Self = Self {
        language: Language::Unknown,
        execution: Execution::Kernel,
    };

    /// Code that was compiled at run time.
    pub const fn jit(language: Language) -> Self {
        Self {
            language,
            execution: Execution::Jit,
        }
    }

    /// Code that an interpreter runs.
    pub const fn interpreted(language: Language) -> Self {
        Self {
            language,
            execution: Execution::Interpreted,
        }
    }

    /// Whether it is the kernel's.
    pub fn is_kernel(self) -> bool {
        self.execution == Execution::Kernel
    }

    /// Whether a runtime compiled or interprets it. Such a frame lies in no file, and its address
    /// means nothing.
    pub fn is_managed(self) -> bool {
        matches!(self.execution, Execution::Jit | Execution::Interpreted)
    }

    /// The path to give the mapping that holds frames of this kind, such as `[python]`. It is
    /// `None` for native code, whose mapping has the path of its file.
    pub fn mapping_name(self) -> Option<&'static str> {
        let Description {
            interpreted_mapping,
            jit_mapping,
            ..
        } = *self.language.description();
        match self.execution {
            Execution::Native => None,
            Execution::Kernel => Some(KERNEL_MAPPING),
            Execution::Jit => jit_mapping.or(interpreted_mapping),
            Execution::Interpreted => interpreted_mapping.or(jit_mapping),
        }
    }

    /// The inverse of [`Code::mapping_name`]. Languages can share `[jit]`, and are then told apart
    /// by the frame's source file.
    pub(crate) fn infer(mapping_path: &str, source_file: Option<&str>) -> Self {
        if mapping_path == KERNEL_MAPPING {
            return Self::KERNEL;
        }
        if mapping_path == JIT_MAPPING {
            return Self::jit(language_in_shared_mapping(source_file.unwrap_or_default()));
        }
        for &language in Language::ALL {
            let description = language.description();
            if description.interpreted_mapping == Some(mapping_path) {
                return Self::interpreted(language);
            }
            if description.jit_mapping == Some(mapping_path) {
                return Self::jit(language);
            }
        }
        Self::NATIVE
    }
}

fn language_in_shared_mapping(source_file: &str) -> Language {
    for &language in Language::ALL {
        let extensions = language.description().extensions_in_shared_mapping;
        if extensions.iter().any(|end| source_file.ends_with(end)) {
            return language;
        }
    }
    Language::Unknown
}

/// What differs from one language to the next.
pub(crate) struct Description {
    name: &'static str,
    opentelemetry_frame_type: &'static str,
    /// The name in files of the mapping that holds its interpreted frames. Users' scripts may rely
    /// on it. A language has this name, the next or both, and with one it uses that for all frames.
    interpreted_mapping: Option<&'static str>,
    /// The same for its frames that were compiled at run time.
    jit_mapping: Option<&'static str>,
    /// If `jit_mapping` is the shared `[jit]`, how the names of its source files end.
    extensions_in_shared_mapping: &'static [&'static str],
    /// Its functions' names say nothing of their module, so they are shown as `parse (app.py)`.
    pub(crate) shows_file_in_name: bool,
    /// Names of source files that many packages have, which are shown with their folder.
    pub(crate) common_file_names: &'static [&'static str],
    /// Where its package manager installs code, each written between slashes.
    pub(crate) package_folders: &'static [&'static str],
    /// Takes a function's name and its source file, which is empty if it is not known.
    pub(crate) author: fn(&str, &str) -> Author,
}

/// Whose code a function of a managed language is.
#[derive(Clone, Copy)]
pub(crate) enum Author {
    /// Machine code that the runtime made for its own use.
    RuntimeStub,
    StandardLibrary,
    /// An installed package.
    Dependency,
    User,
}

const UNKNOWN: Description = Description {
    name: "unknown",
    opentelemetry_frame_type: "native",
    interpreted_mapping: None,
    jit_mapping: Some(JIT_MAPPING),
    extensions_in_shared_mapping: &[],
    shows_file_in_name: false,
    common_file_names: &[],
    package_folders: &[],
    // A JVM's perf map names methods without their source files, so they look like any other code.
    author: java_author,
};

const JAVA: Description = Description {
    name: "Java",
    opentelemetry_frame_type: "jvm",
    interpreted_mapping: Some("[java bytecode]"),
    jit_mapping: Some(JIT_MAPPING),
    extensions_in_shared_mapping: &[".java", ".kt", ".scala", ".clj", ".groovy"],
    shows_file_in_name: false,
    common_file_names: &[],
    package_folders: &[],
    author: java_author,
};

fn java_author(function: &str, file: &str) -> Author {
    const STANDARD_PACKAGES: [&str; 7] = [
        "java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala.",
    ];
    let has_class = function.contains('.');
    if file.is_empty() && !has_class {
        Author::RuntimeStub
    } else if starts_with_any(function, &STANDARD_PACKAGES) {
        Author::StandardLibrary
    } else {
        Author::User
    }
}

const JAVASCRIPT: Description = Description {
    name: "JavaScript",
    opentelemetry_frame_type: "v8js",
    interpreted_mapping: None,
    jit_mapping: Some("[javascript]"),
    extensions_in_shared_mapping: &[],
    shows_file_in_name: true,
    common_file_names: &["index.js", "index.mjs"],
    package_folders: &["/node_modules/", "/usr/share/nodejs/"],
    author: javascript_author,
};

fn javascript_author(_function: &str, file: &str) -> Author {
    if file.starts_with("node:") {
        Author::StandardLibrary
    } else if is_under(file, JAVASCRIPT.package_folders) {
        Author::Dependency
    } else {
        Author::User
    }
}

const PYTHON: Description = Description {
    name: "Python",
    opentelemetry_frame_type: "cpython",
    interpreted_mapping: Some("[python]"),
    jit_mapping: None,
    extensions_in_shared_mapping: &[],
    shows_file_in_name: true,
    common_file_names: &["__init__.py", "__main__.py"],
    package_folders: &["/site-packages/", "/dist-packages/"],
    author: python_author,
};

fn python_author(function: &str, file: &str) -> Author {
    // pip makes a script such as `venv/bin/black`, which does nothing but call the package.
    let is_launcher = function == "<module>"
        && file
            .rsplit_once('/')
            .is_some_and(|(folder, name)| folder.ends_with("bin") && !name.ends_with(".py"));
    if is_launcher || is_under(file, PYTHON.package_folders) {
        Author::Dependency
    } else if file.starts_with("<frozen ") || is_under(file, &["/lib/python3", "/lib64/python3"]) {
        Author::StandardLibrary
    } else {
        Author::User
    }
}

const RUBY: Description = Description {
    name: "Ruby",
    opentelemetry_frame_type: "ruby",
    interpreted_mapping: Some("[ruby]"),
    jit_mapping: None,
    extensions_in_shared_mapping: &[],
    shows_file_in_name: true,
    common_file_names: &["base.rb"],
    package_folders: &["/gems/", "/vendor/", "/vendor_ruby/", "/site_ruby/"],
    author: ruby_author,
};

fn ruby_author(_function: &str, file: &str) -> Author {
    if is_under(file, RUBY.package_folders) {
        Author::Dependency
    } else if file.is_empty()
        || file.starts_with("<internal:")
        || is_under(
            file,
            &[
                "/lib/ruby/",
                "/lib64/ruby/",
                "/share/ruby/",
                "/share/rubygems/",
            ],
        )
        || file.contains("-linux-gnu/ruby/")
    {
        Author::StandardLibrary
    } else {
        Author::User
    }
}

const PHP: Description = Description {
    name: "PHP",
    opentelemetry_frame_type: "php",
    interpreted_mapping: Some("[php]"),
    jit_mapping: None,
    extensions_in_shared_mapping: &[],
    shows_file_in_name: true,
    common_file_names: &["index.php"],
    package_folders: &["/vendor/", "/usr/share/php/"],
    author: php_author,
};

fn php_author(_function: &str, file: &str) -> Author {
    if file.is_empty() {
        Author::StandardLibrary
    } else if is_under(file, PHP.package_folders) {
        Author::Dependency
    } else {
        Author::User
    }
}

const PERL: Description = Description {
    name: "Perl",
    opentelemetry_frame_type: "perl",
    interpreted_mapping: Some("[perl]"),
    jit_mapping: None,
    extensions_in_shared_mapping: &[],
    shows_file_in_name: true,
    common_file_names: &[],
    package_folders: &["/site_perl/", "/vendor_perl/", "/perl5/", "/vendor/"],
    author: perl_author,
};

fn perl_author(_function: &str, file: &str) -> Author {
    const STANDARD_FOLDERS: [&str; 4] = [
        "/core_perl/",
        "/share/perl/",
        "/lib/perl5/5.",
        "/perl-base/",
    ];
    let is_installed = is_under(file, &PERL.package_folders[..2]);
    if !is_installed && (is_under(file, &STANDARD_FOLDERS) || file.contains("-linux-gnu/perl/")) {
        Author::StandardLibrary
    } else if is_under(file, PERL.package_folders) {
        Author::Dependency
    } else {
        Author::User
    }
}

pub(crate) fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether a path goes through one of `folders`, each of which starts with a slash. A relative path
/// may start with the folder.
pub(crate) fn is_under(path: &str, folders: &[&str]) -> bool {
    folders
        .iter()
        .any(|folder| path.contains(folder) || path.starts_with(&folder[1..]))
}
