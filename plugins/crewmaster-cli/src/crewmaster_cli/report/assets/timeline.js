// One row for each operation, with its model calls and tool calls inside its bar.

const allEvents = (events) => events.flatMap((event) => [event, ...allEvents(event.events ?? [])]);

function drawTimeline(run) {
  const total = run.seconds || 1, share = (seconds) => `${(seconds / total * 100).toFixed(3)}%`;
  const bar = (span, kind, title) => el('i', {
    class: kind, title, style: `left:${share(span[0])};width:${share(span[1] - span[0])}`,
  });
  const resumes = () => run.resumes.map((at) => bar([at, at], 'resume', 'Resumed here'));
  const row = (operation) => el('div', {
    class: `row ${operation.status} ${operation.critical ? 'critical' : ''}`, ...selects(operation.path),
  },
    el('span', { class: 'label', title: operation.path, style: `padding-left:${Math.min(operation.depth, 8) * 12}px` }, operation.name),
    el('span', { class: 'track' }, resumes(),
      bar(operation.span, operation.children.length ? 'whole group' : 'whole'),
      allEvents(operation.events).filter((each) => each.span && ['model', 'tool'].includes(each.kind))
        .map((each) => bar(each.span, `call ${each.kind}`, dotted(each.name, lasted(each.span))))),
    el('span', { class: 'took' }, lasted(operation.span)));
  const power = 10 ** Math.floor(Math.log10(total / 6));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= total / 6);
  const ticks = Array.from({ length: Math.floor(total / step) + 1 }, (_, index) =>
    el('b', { style: `left:${share(index * step)}` }, index ? duration(index * step) : '0'));
  const rows = el('div', { class: 'scroll' },
    el('div', { class: 'row axis' }, el('span'), el('span', { class: 'track' }, ticks), el('span')),
    run.operations.filter((each) => each.span).map(row));
  const only = el('input', { type: 'checkbox', change: () => rows.classList.toggle('only-critical') });
  return el('section', { id: 'timeline' },
    el('h2', {}, 'Timeline',
      el('span', { class: 'key critical' }, 'critical path'), el('span', { class: 'key tool' }, 'tool call'),
      run.resumes.length > 0 && el('span', { class: 'key paused' }, 'resumed'),
      el('label', {}, only, 'Critical path only')),
    rows);
}
