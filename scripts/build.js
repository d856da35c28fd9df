// Bundles vmctl into dist/. This is plain JavaScript because npm also runs it as "prepare", before tsx is installed.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));

// For a global install from git, npm runs "prepare" without installing the development dependencies.
if (!existsSync(join(root, 'node_modules', 'esbuild'))) {
  const flags = ['--global=false', '--prefix', '.', '--ignore-scripts', '--include=dev'];
  execFileSync('npm', ['install', ...flags], { cwd: root, stdio: ['ignore', 2, 2] });
}

const { build } = await import('esbuild');
const outdir = join(root, 'dist');

// Bundled CommonJS packages call require() for Node's own modules, and an ES module has no require().
const DEFINE_REQUIRE =
  "import{createRequire as __createRequire}from'node:module';const require=__createRequire(import.meta.url);";

// Each dynamic import becomes a chunk, so a command loads only the code that it needs.
const { outputFiles, metafile } = await build({
  absWorkingDir: root,
  entryPoints: ['src/cli/main.ts'],
  outdir,
  write: false,
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  external: ['better-sqlite3', 'ssh2'],
  banner: { js: DEFINE_REQUIRE },
  minifyWhitespace: true,
  minifySyntax: true,
  metafile: true,
  logLevel: 'warning',
});

/** Returns the licence texts of the bundled packages, which must be distributed with their code. */
function noticesFor(inputs) {
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notice = (folder) => {
    const read = (name) => readFileSync(join(root, folder, name), 'utf8');
    const { name, version, license } = JSON.parse(read('package.json'));
    const texts = readdirSync(join(root, folder)).filter((file) => /^(licen[cs]e|notice)/i.test(file));
    return [`${name} ${version} (${license})`, ...texts.map(read)].join('\n\n');
  };
  return [...folders]
    .sort()
    .map(notice)
    .join(`\n${'='.repeat(80)}\n`);
}

const files = new Map(outputFiles.map(({ path, text }) => [basename(path), text]));
files.set('NOTICES.txt', noticesFor(Object.keys(metafile.inputs)));

mkdirSync(outdir, { recursive: true });
for (const [name, text] of files) {
  // Replace each file atomically, because a running vmctl may load it at any moment.
  writeFileSync(join(outdir, `${name}.new`), text);
  renameSync(join(outdir, `${name}.new`), join(outdir, name));
}
for (const name of readdirSync(outdir)) if (!files.has(name)) rmSync(join(outdir, name), { recursive: true });
