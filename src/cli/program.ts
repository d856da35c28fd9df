import { Command, Option } from 'commander';
import packageJson from '../../package.json' with { type: 'json' };
import { redact } from '../model/redaction.ts';
import { printable } from '../util/printable.ts';
import { addCacheCommands } from './definitions/cache.ts';
import { addDoctorCommand } from './definitions/doctor.ts';
import { addImportCommand } from './definitions/import.ts';
import { addInitCommand } from './definitions/init.ts';
import { addIntegrationCommands } from './definitions/integration.ts';
import { addMachineCommands } from './definitions/machines.ts';
import { addManifestCommands } from './definitions/manifest.ts';
import { addPlanAndApplyCommands } from './definitions/plan-apply.ts';
import { addStateCommands } from './definitions/state.ts';
import { addUndoCommands } from './definitions/undo.ts';

/** The value of a misspelt `--var=name=value` may be a secret. */
const withoutOptionValue = (text: string) => text.replace(/(unknown option '[^=]*=).*'/s, "$1…'");

/** Declares the commands and their flags. definitions/ holds the declarations, and commands/ the code that they run. */
export function buildProgram(): Command {
  const program = new Command('vmctl')
    .description('Makes VMs, disks and networks match YAML manifests.')
    .version(packageJson.version)
    .configureOutput({ outputError: (text, write) => write(printable(redact(withoutOptionValue(text)))) })
    .showHelpAfterError('  See "vmctl --help".')
    .configureHelp({ showGlobalOptions: true })
    .option('-C, --chdir <dir>', "the project's folder", '.')
    .addOption(
      new Option('--stack <name>', 'which of its states to use')
        .env('VMCTL_STACK')
        .default('default')
        .argParser((name) => name || 'default'),
    )
    .option('--project <name>', 'whose stack it is, in a folder with no manifest')
    .addOption(
      new Option('--state <path|url>', 'a file, or a postgres:// URL (default: .vmctl/STACK.db)').env('VMCTL_STATE'),
    )
    .option('--no-color', 'print no colours')
    .option('--verbose', 'show every step')
    .addHelpText('after', '\nExample:\n  vmctl init && vmctl apply && vmctl ssh');
  addInitCommand(program);
  addPlanAndApplyCommands(program);
  addMachineCommands(program);
  addUndoCommands(program);
  addManifestCommands(program);
  addStateCommands(program);
  addImportCommand(program);
  addIntegrationCommands(program);
  addDoctorCommand(program);
  addCacheCommands(program);
  return program;
}
