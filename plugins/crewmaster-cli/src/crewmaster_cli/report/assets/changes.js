// What differs from the other run.

const PIECE_TAGS = { same: 'span', removed: 'del', added: 'ins' };

const drawDifferences = (differences) => differences.map(({ what, pieces }) =>
  labelled(what, '', pieces.map(([kind, text]) => el(PIECE_TAGS[kind], {}, text))));

function drawChanges(comparison, byPath) {
  const row = ({ path, change, differences, before }) => {
    const now = byPath.get(path), kinds = new Set(differences.map(({ what }) => what.split(' of ')[0].toLowerCase()));
    const used = before && now && (before.usage.calls || now.usage.calls)
      && `${tokens(before.usage)} → ${tokens(now.usage)} tokens`;
    return el('div', { class: 'change', ...(now ? selects(path) : {}) },
      badge(change), el('b', {}, path), [...kinds].join(', '), aside(used));
  };
  const summary = dotted(`${plural(comparison.changes.length, 'operation')} changed`, `${count(comparison.same)} the same`);
  return el('section', { id: 'changes' },
    el('h2', {}, `Changes since ${comparison.other.id}`, aside(summary)),
    el('div', { class: 'scroll' }, drawDifferences(comparison.given), comparison.changes.map(row)));
}
